// A part of the page that reads again when something changes.

import { describe } from "./api.js";
import { h, patch } from "./dom.js";
import { changes } from "./events.js";
import { sleep, visible } from "./time.js";

// For what makes no event: times that age, and namespaces whose jobs the token may only list.
const POLL_MS = 30_000;
const RETRY_MS = 5_000;
// However many events arrive, one read is under way at most, and then comes a rest. A slow read earns a
// longer one, so a busy server is asked less.
const REST_MS = 500;
const REST_PER_READ = 4;

/**
 * Gives the element, and `reload`, which reads at once. It all ends with the view's signal. `onGone` is told
 * when the answer is refused or missing, so that what depends on it can go too.
 */
export function live(view, { topics, load, draw, onGone, leastRestMs = REST_MS, pollMs }) {
  pollMs ??= view.access.Events ? POLL_MS : RETRY_MS;
  const element = h("div", { class: "stack" }, h("p", { class: "quiet" }, "Loading…"));
  let round, changed, shown;

  async function read(signal) {
    try {
      const data = await load(signal);
      if (!signal.aborted) patch(element, draw((shown = data)));
      return pollMs;
    } catch (error) {
      if (signal.aborted) return 0;
      const isGone = error.status === 403 || error.status === 404;
      if (isGone) {
        shown = undefined;
        onGone?.();
      }
      patch(element, problem(error), shown !== undefined && draw(shown));
      return isGone ? pollMs : Math.min(pollMs, RETRY_MS);
    }
  }

  async function reload() {
    round?.abort();
    round = new AbortController();
    const signal = AbortSignal.any([view.signal, round.signal]);
    while (!signal.aborted) {
      const started = performance.now();
      changed = new AbortController();
      const woken = AbortSignal.any([signal, changed.signal]);
      const waitMs = await read(signal);
      const restMs = Math.max(leastRestMs, REST_PER_READ * (performance.now() - started));
      await Promise.all([sleep(restMs, signal), sleep(waitMs, woken)]);
      await visible();
    }
  }

  const onChange = ({ detail }) => (detail === "*" || topics.includes(detail)) && changed.abort();
  changes.addEventListener("change", onChange, { signal: view.signal });
  reload();
  return { element, reload };
}

/** A part that is read once, and then only on `reload`. That suits reads which the audit log notes. */
export function once(view, { load, draw }) {
  const element = h("div", { class: "stack" }, h("p", { class: "quiet" }, "Loading…"));
  const reload = () =>
    load(view.signal).then(
      (data) => view.signal.aborted || element.replaceChildren(h("div", { class: "stack" }, draw(data))),
      (error) => element.replaceChildren(problem(error)),
    );
  reload();
  return { element, reload };
}

export function problem(error) {
  const advice = error.status === 403 && [" ", h("a", { href: "#/token" }, "Use another token")];
  const words = error.status === 403 ? "Your token does not allow this." : describe(error);
  return h("p", { class: "notice bad", role: "alert", "data-key": "problem" }, words, advice);
}
