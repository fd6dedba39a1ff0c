// Keeps up with what the token allows, and with whether the server is there.

import { get, getAccess, token } from "./api.js";
import { followEvents } from "./events.js";
import { serverIsDown, serverIsUp } from "./failover.js";
import { sleep, visible } from "./time.js";

const CHECK_MS = 3_000; // no event says that a token has changed
const PATIENCE_MS = 10_000;

/**
 * Goes on until the signal is aborted. `onAccess` is told what the token allows, at first and whenever that
 * changes. `onLink` is told "live", "polling", "leaderless", "down" or "none", and `onFault` why the first
 * answer is late.
 */
export async function runSession(signal, { onAccess, onLink, onFault }) {
  let access, following, link, hasLeader;

  function onStream(state) {
    link = state;
    onLink(hasLeader || link === "down" ? link : "leaderless");
  }

  while (!signal.aborted) {
    try {
      const found = await askAccess(AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]));
      if (signal.aborted) return;
      serverIsUp(signal);
      hasLeader = found.HasLeader;
      if (identity(found) !== identity(access)) {
        access = { ...found, wasRefused: access?.wasRefused };
        following?.abort();
        following = new AbortController();
        onAccess(access);
        link = access.Events || needsToken(access) ? "none" : "polling";
        if (access.Events) followEvents(access.Index, AbortSignal.any([signal, following.signal]), onStream);
      }
      onStream(link);
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 403 && token.get()) {
        token.set("");
        access = { wasRefused: true };
        continue;
      }
      onLink("down");
      if (!access?.Rights) onFault(error);
      await serverIsDown();
    }
    await sleep(CHECK_MS, signal);
    await visible();
  }
}

/** A server that is behind may not know a new token yet, so its refusal counts only once it has caught up. */
const askAccess = (signal) =>
  getAccess(signal).catch((error) => {
    if (error.status !== 403) throw error;
    return get("ui/access", { namespace: "*" }, signal);
  });

const identity = (access) =>
  access?.Rights && JSON.stringify([access.ACLEnabled, access.TokenName, access.Rights]);

export const needsToken = ({ Jobs, Nodes, Events, Variables, Volumes }) =>
  !token.get() && !(Jobs || Nodes || Events || Variables || Volumes);
