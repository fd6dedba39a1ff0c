// A live list, one page at a time, with filters that the server applies.

import { getPage } from "../api.js";
import { h } from "../dom.js";
import { remember } from "../links.js";
import { live } from "../live.js";
import { choice, empty, quiet } from "./widgets.js";

const TYPING_MS = 200;

/**
 * `ask` turns the filters, `search` and `status`, into parameters. `onRows` is awaited with each page that
 * is read, before that is drawn. `nothing` stands in for an empty list.
 */
export function list(view, options) {
  const { noun, path, ask = (same) => same, onRows, topics, statuses, hint, draw, nothing } = options;
  const given = (name) => view.parameters.get(name) ?? "";
  const filters = { search: given("search"), status: given("status") };
  let tokens = []; // of each page after the first, up to this one
  let typing;

  const { element, reload } = live(view, {
    topics,
    load: async (signal) => {
      const trail = tokens;
      const page = await getPage(path, { ...ask(filters), next_token: trail.at(-1) }, signal);
      await onRows?.(page.rows, signal);
      return { trail, ...page };
    },
    draw: ({ rows, next, trail }) => [
      rows.length ? draw(rows) : empty(filters.search || filters.status ? `No ${noun} match.` : nothing),
      (next || trail.length > 0) && pager(trail, next),
    ],
  });

  const pager = (trail, next) =>
    h("nav", { class: "pager", "aria-label": `Pages of ${noun}`, "data-key": "pager" },
      turn("Previous", trail.length > 0 && trail.slice(0, -1)),
      quiet(`Page ${trail.length + 1}`),
      turn("Next", next && [...trail, next]));

  // A button that was really disabled would drop the keyboard's focus on the last page.
  const turn = (words, to) =>
    h("button", { type: "button", "aria-disabled": String(!to), onclick: () => to && goTo(to) }, words);

  function goTo(trail) {
    tokens = trail;
    reload();
  }

  function filter(name, value) {
    if (view.signal.aborted) return;
    filters[name] = value;
    remember(filters);
    goTo([]);
  }

  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => filter("search", target.value.trim()), TYPING_MS);
  }

  const choices = [["", "Any status"], ...statuses.map((each) => [each, each])];
  const search = { type: "search", "aria-label": `Search ${noun}`, maxlength: 255, value: filters.search };
  const controls = h("div", { class: "controls" },
    hint && h("input", { ...search, placeholder: hint, oninput }),
    choice(`Status of ${noun}`, choices, filters.status, ({ target }) => filter("status", target.value)));
  return { controls, element };
}
