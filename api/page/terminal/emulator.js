// Sets up xterm.js, under a Content-Security-Policy that it was not written for.

import { h } from "../dom.js";
import { FitAddon } from "./xterm/addon-fit.mjs";
import { Terminal } from "./xterm/xterm.mjs";

const styled = new Promise((resolve) => {
  const href = new URL("xterm/xterm.css", import.meta.url);
  document.head.append(h("link", { rel: "stylesheet", href, onload: resolve, onerror: resolve }));
});

// xterm.js fills <style> elements, and sets the attribute "style" for true colours. The policy refuses both,
// but allows the same through the CSS object model. So it is handed elements that go that way.
const create = document.createElement.bind(document);
const sheets = new Map(); // by the element that stands in

document.createElement = (tag, ...rest) => {
  if (tag === "style") return styleStandIn();
  const element = create(tag, ...rest);
  if (tag === "span") element.setAttribute = setAttribute;
  return element;
};

function setAttribute(name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}

function styleStandIn() {
  const [element, sheet] = [create("template"), new CSSStyleSheet()];
  sheets.set(element, sheet);
  document.adoptedStyleSheets = [...sheets.values()];
  return Object.defineProperty(element, "textContent", { set: (rules) => sheet.replaceSync(rules) });
}

/** Fills `screen` with a terminal, until the signal is aborted. */
export async function openTerminal(screen, signal) {
  await styled;
  if (signal.aborted) return null;
  const { fontFamily, color, backgroundColor } = getComputedStyle(screen);
  const terminal = new Terminal({
    fontFamily,
    fontSize: 13,
    theme: { foreground: color, background: backgroundColor },
    linkHandler: { activate() {} }, // a task's output opens nothing
  });
  const fit = new FitAddon();
  const frame = h("div");
  screen.replaceChildren(frame);
  terminal.loadAddon(fit);
  terminal.open(frame);
  terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === "Tab" && shiftKey));
  fit.fit();
  const sizes = new ResizeObserver(() => fit.fit());
  sizes.observe(screen);
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    terminal.dispose();
    sheets.clear();
    document.adoptedStyleSheets = [];
  });
  return terminal;
}
