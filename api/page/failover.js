// Carries on with another server when this page's own has died.
//
// The tab moves to that server's own page. Nothing but the view's address goes along, so no token ever leaves
// the origin at which it was entered. What would be lost by that is left to the reader: they are given a link.

import { get, query, token } from "./api.js";
import { h, patch } from "./dom.js";
import { hasUnsaved } from "./drafts.js";

const DOWN_FOR_MS = 5_000; // less is a hiccup
const LEARN_EVERY_MS = 60_000;
const PROBE_MS = 2_000;

const banner = document.getElementById("elsewhere");
let known = { URLs: [] };
let [learntAt, downSince] = [-Infinity, null];

/** To be called whenever the server has answered. */
export async function serverIsUp(signal) {
  downSince = null;
  banner.hidden = true;
  if (performance.now() - learntAt < LEARN_EVERY_MS) return;
  learntAt = performance.now();
  known = await get("ui/siblings", {}, signal, "").catch(() => known);
}

/** To be called whenever it has not. */
export async function serverIsDown() {
  downSince ??= performance.now();
  if (performance.now() - downSince < DOWN_FOR_MS) return;
  const url = await Promise.any(known.URLs.map(alive)).catch(() => null);
  banner.hidden = !url || downSince === null;
  if (banner.hidden) return;
  const there = () => `${url}/ui/${location.hash}`;
  const hasDraft = hasUnsaved();
  if (!token.get() && !hasDraft) return location.replace(there());
  patch(
    banner,
    "This page's server does not answer. ",
    h(
      "a",
      { href: there(), onclick: ({ currentTarget }) => (currentTarget.href = there()) },
      `Carry on with ${new URL(url).host}`,
    ),
    token.get() ? ", where you will have to sign in again." : ".",
    hasDraft && " What you have begun here does not come along.",
  );
}

/** Only a server of the same cluster that knows a leader says yes. */
async function alive(url) {
  const options = {
    signal: AbortSignal.timeout(PROBE_MS),
    credentials: "include",
    referrerPolicy: "no-referrer",
  };
  const { status } = await fetch(`${url}/ui/alive?${query({ cluster: known.ClusterID })}`, options);
  if (status !== 204) throw new Error(`${url} is not of this cluster`);
  return url;
}
