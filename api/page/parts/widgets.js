// What the views are made of.

import { h, patch } from "../dom.js";
import { count, megabytes, megahertz } from "../format.js";

const TONES = {
  accent: ["starting", "deploying", "scheduled", "parameterized"],
  good: ["running", "ready", "successful", "succeeded", "healthy", "leader", "passing", "stable"],
  warn: [
    "pending",
    "queued",
    "held",
    "degraded",
    "rolled-back",
    "unplaced",
    "stopping",
    "evicted",
    "paused",
    "draining",
    "ineligible",
    "overdue",
    "behind",
  ],
  bad: [
    "failed",
    "lost",
    "unknown",
    "down",
    "disconnected",
    "unreachable",
    "failing",
    "restarting",
    "unhealthy",
    "unavailable",
  ],
  info: ["complete", "canary", "current"],
};
const MOST_PAIRS = 200;

export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
export const badge = (word) => h("span", { class: `badge ${toneOf(word)}` }, word);
export const quiet = (...words) => h("span", { class: "quiet" }, words);
export const empty = (...words) => h("p", { class: "empty" }, words);

export const clipped = (words) => h("span", { class: "clipped", title: words }, words);
export const andMore = (amount) => amount > 0 && empty(`And ${count(amount)} more.`);

export const notice = (tone, key, ...words) => h("p", { class: `notice ${tone}`, "data-key": key }, words);

/** Its words are its key, so that an update never turns the button that has the focus into another. */
export const button = (words, onclick, kind) =>
  h("button", { type: "button", class: kind, "data-key": words, onclick }, words);

export const buttonLink = (words, href) => h("a", { class: "button", href, "data-key": words }, words);

/** It also names the tab. */
export function heading(title, { above, beside, actions } = {}) {
  document.title = `${title} · corral`;
  return h(
    "div",
    { class: "heading", "data-key": "heading" },
    above && h("p", { class: "quiet" }, above),
    h("h1", null, title),
    beside,
    actions && h("div", { class: "controls actions", role: "group", "aria-label": "Actions" }, actions),
  );
}

export const card = (title, ...content) =>
  h("section", { class: "card", "aria-label": title, "data-key": title }, h("h2", null, title), content);

/** A card for what is wrong, with the gist first. */
export const alarm = (title, gist, ...content) =>
  h(
    "section",
    { class: "card alarm bad", "aria-label": title, "data-key": title },
    h("h2", null, title),
    h("p", { class: "reason" }, gist),
    content,
  );

/** From an object of labels and values. Those with no value are left out. */
export const facts = (values, kind = "facts") =>
  h(
    "dl",
    { class: kind },
    Object.entries(values)
      .map(
        ([label, value]) =>
          (value || value === 0) && h("div", null, h("dt", null, label), h("dd", null, value)),
      )
      .filter(Boolean),
  );

/** `columns` maps each title to what gives its cell. A title that starts with "#" is for numbers. */
export function table(label, rows, columns, keyOf = () => null) {
  const entries = Object.entries(columns).filter(([, cell]) => cell);
  const kind = (title) => (title.startsWith("#") ? "number" : null);
  return h(
    "div",
    { class: "scrolls" },
    h(
      "table",
      { "aria-label": label },
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          entries.map(([title]) => h("th", { scope: "col", class: kind(title) }, title.replace("#", ""))),
        ),
      ),
      h(
        "tbody",
        null,
        rows.map((row) =>
          h(
            "tr",
            { "data-key": keyOf(row) },
            entries.map(([title, cell]) =>
              h("td", { class: kind(title), "data-label": title.replace("#", "") }, cell(row)),
            ),
          ),
        ),
      ),
    ),
  );
}

/** A map that a user or a node wrote, folded away. */
export function pairs(title, values) {
  const all = Object.entries(values ?? {});
  return (
    all.length > 0 &&
    h(
      "details",
      { class: "card", "data-key": title },
      h("summary", null, title, " ", quiet(count(all.length))),
      table(title, all.slice(0, MOST_PAIRS), { Key: ([key]) => key, Value: ([, value]) => value }),
      andMore(all.length - MOST_PAIRS),
    )
  );
}

/** Each part is [amount, class], and may add CSS variables. The figures are always written beside it. */
export const bar = (parts, total) =>
  h(
    "div",
    { class: "bar", "aria-hidden": "true" },
    parts.map(
      ([amount, kind, vars]) =>
        amount > 0 && h("span", { class: kind, vars: { ...vars, "--share": `${(100 * amount) / total}%` } }),
    ),
  );

export const percent = (used, total) => `${total ? Math.round((100 * used) / total) : 0}%`;
export const usageBar = (used, total) => bar([[used, used > 0.9 * total ? "warn" : "accent"]], total);

const RESOURCES = [
  ["CPU", "CPU", megahertz],
  ["MemoryMB", "Memory", megabytes],
  ["DiskMB", "Disk", megabytes],
  ["Cores", "Reserved cores", count],
  ["Devices", "Devices", (value) => value.toLocaleString("en")],
];

export const meters = ({ Used, Total }) =>
  h(
    "div",
    { class: "meters" },
    RESOURCES.filter(([key]) => Total[key]).map(([key, label, format]) =>
      h(
        "div",
        null,
        h("p", { class: "apart" }, label, h("strong", null, percent(Used[key], Total[key]))),
        usageBar(Used[key], Total[key]),
        h("p", { class: "quiet" }, `${format(Used[key])} of ${format(Total[key])}`),
      ),
    ),
  );

export const choice = (label, options, chosen, onchange) =>
  h(
    "select",
    { "aria-label": label, onchange },
    options.map(([value, words]) => h("option", { value, selected: value === chosen }, words)),
  );

/** Changes a choice's options in place, so that it keeps the focus. */
export function offer(select, options, chosen) {
  patch(
    select,
    options.map(([value, words]) => h("option", { value, "data-key": value }, words)),
  );
  if (select.value !== chosen) select.value = chosen;
}
