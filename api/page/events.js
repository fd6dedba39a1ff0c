// Follows the event stream. It is asked to be brief, since an event only tells the page what to read again.

import { open, textOf } from "./api.js";
import { sleep, visible } from "./time.js";

const SILENCE_MS = 25_000; // the server sends a heartbeat every 10 s
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 8_000;

/** Fires "change", whose detail is a topic, or "*" if anything may have changed. */
export const changes = new EventTarget();
export const announce = (topic) => changes.dispatchEvent(new CustomEvent("change", { detail: topic }));

/** Goes on until the signal is aborted, or the token is refused. `onLink` is told "live" or "down". */
export async function followEvents(lastIndex, signal, onLink) {
  const place = { index: lastIndex, failures: 0 };
  while (!signal.aborted) {
    await visible();
    try {
      await readStream(place, signal, onLink);
    } catch (error) {
      if (error.status === 403) return;
    }
    if (signal.aborted || document.hidden) continue;
    onLink("down");
    await sleep(Math.min(LAST_RETRY_MS, FIRST_RETRY_MS * 2 ** place.failures++), signal);
  }
}

async function readStream(place, signal, onLink) {
  const link = new AbortController();
  const cut = () => link.abort();
  // A browser has six connections to a server for all its tabs, so a hidden tab gives its own back.
  document.addEventListener("visibilitychange", cut, { signal: link.signal });
  let watchdog = setTimeout(cut, SILENCE_MS);
  try {
    const asked = { namespace: "*", brief: true, index: place.index + 1 };
    const response = await open("event/stream", asked, AbortSignal.any([signal, link.signal]));
    if (place.failures) announce("*");
    const serverIndex = Number(response.headers.get("X-Nomad-Index"));
    if (serverIndex < place.index) {
      place.index = serverIndex; // a new cluster has the old one's address
      return;
    }
    place.failures = 0;
    onLink("live");
    for await (const line of linesOf(response)) {
      clearTimeout(watchdog);
      watchdog = setTimeout(cut, SILENCE_MS);
      const frame = JSON.parse(line);
      place.index = frame.Index ?? place.index;
      if (frame.Missed) announce("*");
      for (const event of frame.Events ?? []) announce(event.Topic);
    }
  } finally {
    clearTimeout(watchdog);
    cut();
  }
}

async function* linesOf(response) {
  let rest = "";
  for await (const text of textOf(response)) {
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}
