import { describe, getAccess, token } from "../api.js";
import { h } from "../dom.js";
import { forgetDrafts } from "../drafts.js";
import { currentPlace } from "../links.js";
import { beginLogin, oidcMethods } from "../login.js";
import { button, heading } from "../parts/widgets.js";

const REFUSED = "The servers do not know this token, or it has expired.";

export function tokenView(view) {
  if (!view.access.ACLEnabled) return [heading("Sign in"), h("p", null, "This cluster needs no token.")];
  const input = h("input", {
    id: "secret",
    type: "password",
    autocomplete: "off",
    required: true,
    autofocus: true,
  });
  const complaint = h(
    "p",
    { class: "complaint", role: "alert" },
    view.loginFault ?? (view.access.wasRefused && REFUSED),
  );
  const providers = h("div", { class: "stack" });
  const placeAfter = () => (currentPlace().section === "token" ? "#/cluster" : location.hash);
  const complain = (error) => (complaint.textContent = describe(error));

  oidcMethods(view.signal).then(
    (methods) =>
      providers.append(
        ...methods.map(({ Name }) =>
          button(`Sign in with ${Name}`, () => beginLogin(Name, placeAfter()).catch(complain)),
        ),
      ),
    complain,
  );

  function use(secret) {
    if (!secret) forgetDrafts();
    token.set(secret);
    history.replaceState(null, "", location.pathname + placeAfter());
    document.querySelector("main").focus();
    view.startSession();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const secret = input.value.trim();
    if (!/^[!-~]+$/.test(secret)) {
      complaint.textContent = REFUSED; // it could not even go in a header
      return;
    }
    try {
      await getAccess(view.signal, secret);
      use(secret);
    } catch (error) {
      complaint.textContent = error.status === 403 ? REFUSED : describe(error);
    }
  }

  return h(
    "form",
    { class: "card sign-in", onsubmit },
    heading("Sign in"),
    h(
      "p",
      { class: "quiet" },
      "This cluster has access control. Your token is kept until you close this tab.",
    ),
    h("label", { for: "secret" }, "Token's secret"),
    input,
    complaint,
    h(
      "div",
      { class: "controls" },
      h("button", { class: "primary" }, "Sign in"),
      token.get() !== "" && h("button", { type: "button", onclick: () => use("") }, "Sign out"),
    ),
    providers,
  );
}
