// Every write goes through this dialog, which names its effect first.

import { ApiError } from "../api.js";
import { h } from "../dom.js";
import { announce } from "../events.js";
import { button } from "../parts/widgets.js";

const DONE_MS = 8_000;
const UNKNOWN_FATE = "The server did not answer. It may still have happened, so look before you try again.";
let fading;

/**
 * `effect` gives the words for what will happen, and is asked again whenever one of the `fields` changes.
 * `run` does it, is given a signal that ends when the dialog does, and resolves to what is then announced.
 */
export function confirm(view, { title, effect, fields, verb, isDangerous, run }) {
  const words = h("p", { id: "effect" }, effect());
  const complaint = h("p", { class: "complaint", role: "alert" });
  const submit = h("button", { class: isDangerous ? "primary danger" : "primary" }, verb);
  const cancel = button("Cancel", () => dialog.close());
  const closed = new AbortController();

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled === "true") return;
    submit.ariaDisabled = "true";
    complaint.textContent = "";
    try {
      say(await run(closed.signal));
      dialog.close();
    } catch (error) {
      complaint.textContent = error instanceof ApiError ? error.message : UNKNOWN_FATE;
      if (!dialog.open) say(complaint.textContent);
    }
    submit.ariaDisabled = null;
    announce("*");
  }

  function onclose() {
    closed.abort();
    dialog.remove();
  }

  const dialog = h(
    "dialog",
    { "aria-label": title, "aria-describedby": "effect", "data-unsaved": true, onclose },
    h(
      "form",
      { class: "stack", onsubmit, oninput: () => (words.textContent = effect()) },
      h("h2", null, title),
      fields,
      words,
      complaint,
      h("div", { class: "controls" }, cancel, submit),
    ),
  );
  view.signal.addEventListener("abort", () => dialog.close(), { signal: closed.signal });
  document.body.append(dialog);
  dialog.showModal(); // which gives the focus to the first field, or else to Cancel
}

function say(words) {
  const done = document.getElementById("done");
  done.textContent = words;
  clearTimeout(fading);
  fading = setTimeout(() => (done.textContent = ""), DONE_MS);
}
