// A live list, one page at a time, with filters that the server applies.

import { getPage } from "../api.js";
import { h } from "../dom.js";
import { remember } from "../links.js";
import { live } from "../live.js";
import { choice, empty, quiet } from "./widgets.js";

const TYPING_MS = 200;

/**
 * The filters are `search` if there is a `hint`, `status` if there are `statuses`, and `all`, a box that has
 * `allMeans` for its words. `ask` turns them into parameters. `onRows` is told each page before it is drawn.
 * `nothing` stands in for an empty list. Gives the `controls`, the `element`, and `show`, which sets filters.
 */
export function list(view, options) {
  const {
    noun,
    path,
    ask = (same) => same,
    onRows,
    topics,
    statuses,
    hint,
    allMeans,
    draw,
    nothing,
  } = options;
  const given = (name) => view.parameters.get(name) ?? "";
  const filters = { search: given("search"), status: given("status"), all: given("all") };
  let tokens = view.parameters.getAll("page"); // of each page after the first, up to this one
  let typing;

  const { element, reload } = live(view, {
    topics,
    pollMs: options.pollMs,
    load: async (signal) => {
      const trail = tokens;
      const page = await getPage(path, { ...ask(filters), next_token: trail.at(-1) }, signal);
      onRows?.(page.rows);
      return { trail, ...page };
    },
    draw: ({ rows, next, trail }) => [
      rows.length ? draw(rows) : empty(filters.search || filters.status ? `No ${noun} match.` : nothing),
      (next || trail.length > 0) && pager(trail, next),
    ],
  });

  const pager = (trail, next) =>
    h(
      "nav",
      { class: "pager", "aria-label": `Pages of ${noun}`, "data-key": "pager" },
      turn("Previous", trail.length > 0 && trail.slice(0, -1)),
      quiet(`Page ${trail.length + 1}`),
      turn("Next", next && [...trail, next]),
    );

  // A button that was really disabled would drop the keyboard's focus on the last page.
  const turn = (words, to) =>
    h("button", { type: "button", "aria-disabled": String(!to), onclick: () => to && goTo(to) }, words);

  function goTo(trail) {
    if (view.signal.aborted) return;
    tokens = trail;
    remember({ ...filters, page: trail });
    reload();
  }

  function filter(changed) {
    Object.assign(filters, changed);
    goTo([]);
  }

  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => filter({ search: target.value.trim() }), TYPING_MS);
  }

  const search = h("input", {
    type: "search",
    "aria-label": `Search ${noun}`,
    maxlength: 255,
    value: filters.search,
    placeholder: hint,
    oninput,
  });
  const choices = [["", "Any status"], ...(statuses ?? []).map((each) => [each, each])];
  const status = choice(`Status of ${noun}`, choices, filters.status, () => filter({ status: status.value }));
  const all = h("input", {
    type: "checkbox",
    checked: filters.all !== "",
    onchange: () => filter({ all: all.checked ? "true" : "" }),
  });

  function show(wanted) {
    filter({ search: "", status: "", all: "", ...wanted });
    [search.value, status.value, all.checked] = [filters.search, filters.status, filters.all !== ""];
  }

  const controls = h(
    "div",
    { class: "controls" },
    hint && search,
    statuses && status,
    allMeans && h("label", { class: "tick" }, all, allMeans),
  );
  return { controls, element, show };
}
