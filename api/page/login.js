// Gets a token without its secret being typed: from a one-time token in the address, or by OpenID Connect.

import { describe, get, send, token } from "./api.js";

const LOGIN_KEY = "corral-login";

export const oidcMethods = async (signal) =>
  (await get("acl/auth-methods", {}, signal, "")).filter((each) => each.Type === "OIDC");

/** Leaves for the provider, which sends the browser back to the address that Nomad's page has for that. */
export async function beginLogin(AuthMethodName, place) {
  const asked = {
    AuthMethodName,
    RedirectURI: new URL("settings/tokens", location).href,
    ClientNonce: crypto.getRandomValues(new Uint32Array(8)).join("-"),
  };
  const { AuthURL } = await send("PUT", "acl/oidc/auth-url", {}, asked, "");
  sessionStorage.setItem(LOGIN_KEY, JSON.stringify({ asked, place }));
  location.assign(AuthURL);
}

/** Takes up what the address brings, after removing it from there. Resolves to why that failed, if it did. */
export async function finishLogin() {
  const given = new URLSearchParams(location.search);
  // Only the tab that began a login can finish it, so no link can sign the reader in as somebody else.
  const begun = JSON.parse(sessionStorage.getItem(LOGIN_KEY));
  const isCallback = begun !== null && given.has("state");
  sessionStorage.removeItem(LOGIN_KEY);
  history.replaceState(null, "", location.pathname + (isCallback ? begun.place : location.hash));
  if (isCallback && given.has("error"))
    return `The provider refused: ${given.get("error_description") ?? given.get("error")}`;
  try {
    if (isCallback) {
      const answer = { State: given.get("state"), Code: given.get("code"), Iss: given.get("iss") };
      token.set(
        (await send("PUT", "acl/oidc/complete-auth", {}, { ...begun.asked, ...answer }, "")).SecretID,
      );
    } else if (given.has("ott")) {
      const asked = { OneTimeSecretID: given.get("ott") };
      token.set((await send("PUT", "acl/token/onetime/exchange", {}, asked, "")).Token.SecretID);
    }
  } catch (error) {
    const isSpent = !isCallback && error.status === 403;
    return isSpent ? "The link's one-time token has been used, or has expired." : describe(error);
  }
}
