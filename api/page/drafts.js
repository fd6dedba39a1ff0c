// Edits that are not saved yet, by the address of their view. They outlive the view, but only in this page's memory.

import { button, notice } from "./parts/widgets.js";

const drafts = new Map();

export const forgetDrafts = () => drafts.clear();

/** Whether to leave the page would lose something: an edit, an open dialog or a terminal. */
export const hasUnsaved = () => drafts.size > 0 || document.querySelector("[data-unsaved]") !== null;

/** The draft of the view that is being made. */
export function draftHere() {
  const place = location.hash.split("?")[0];
  return {
    get: () => drafts.get(place),
    keep: (draft) => drafts.set(place, draft),
    drop: () => drafts.delete(place),
  };
}

/** Is nothing unless there is a draft. `reopen` makes the form anew. */
export const restoredNotice = (draft, reopen) =>
  draft.get() &&
  notice(
    "warn apart",
    "restored",
    "This is your unsaved edit from before.",
    button("Discard it", () => {
      draft.drop();
      reopen();
    }),
  );
