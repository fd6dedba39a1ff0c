// What forms are made of.

import { h } from "../dom.js";

export function field(label, control) {
  control.ariaLabel = label; // or what is in the control would be part of its name
  return h("label", { class: "field" }, label, control);
}

export const tick = (label, box) => h("label", { class: "tick" }, box, label);
export const checkbox = (checked = false) => h("input", { type: "checkbox", checked });
export const textInput = (attributes) => h("input", { autocomplete: "off", ...AS_TYPED, ...attributes });
export const textArea = (text, rows, attributes) => h("textarea", { rows, ...AS_TYPED, ...attributes }, text);

// A browser's check of spelling may send the text away, and this text may be a secret.
const AS_TYPED = { spellcheck: "false", autocapitalize: "off" };
