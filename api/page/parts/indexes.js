// Each index of a batch job as a cell. A condition is one SVG path, so 100,000 cells are seven elements.

import { h } from "../dom.js";
import { count, plural, ranges } from "../format.js";
import { andMore, card, quiet } from "./widgets.js";

const CONDITIONS = {
  failed: ["bad", "failed for good"],
  retrying: ["warn", "failed, to be tried again"],
  running: ["accent", "running"],
  recovered: ["info", "succeeded on a retry"],
  succeeded: ["good", "succeeded"],
  waiting: ["plain", "waiting"],
  skipped: ["plain", "did not finish"],
};
const NAMED = ["failed", "retrying", "recovered"]; // whose indexes are written out
const MOST_GROUPS = 20;
const MOST_RANGES = 60;
const CELL_PX = 20; // at most

/** `onPick` is told the group and the index of a cell that is clicked. */
export const indexesCard = ({ Groups, Letters }, onPick) =>
  card(
    "Indexes",
    Groups.slice(0, MOST_GROUPS).map(({ Name, Indexes }) => {
      const byLetter = Map.groupBy(Array(Indexes.length).keys(), (index) => Indexes[index]);
      const found = Object.keys(CONDITIONS)
        .map((name) => [name, byLetter.get(Letters[name])])
        .filter(([, indexes]) => indexes);
      const wordsOf = (index) => CONDITIONS[found.find(([name]) => Letters[name] === Indexes[index])[0]][1];
      return h(
        "div",
        { class: "indexes", role: "group", "aria-label": `Group ${Name}`, "data-key": Name },
        h("h3", null, `Group ${Name} `, quiet(plural(Indexes.length, "index", "indexes"))),
        h("ul", null, found.map(legend)),
        Indexes.length > 0 && grid(Indexes.length, found, wordsOf, (index) => onPick(Name, index)),
      );
    }),
    andMore(Groups.length - MOST_GROUPS),
  );

function legend([name, indexes]) {
  const [tone, words] = CONDITIONS[name];
  return h(
    "li",
    { "data-key": name },
    h("span", { class: `swatch ${tone}` }),
    h("strong", null, count(indexes.length)),
    ` ${words}`,
    NAMED.includes(name) && `: ${ranges(indexes, MOST_RANGES)}`,
  );
}

function grid(total, found, wordsOf, onPick) {
  const columns = Math.min(
    total,
    total > 20_000 ? 500 : total > 2_500 ? 200 : total > 400 ? 100 : total > 100 ? 50 : 25,
  );
  const rows = Math.ceil(total / columns);
  const side = columns > 100 ? 1 : 0.85; // gaps between small cells would only shimmer
  const cell = (index) => `M${index % columns} ${Math.floor(index / columns)}h${side}v${side}h-${side}z`;

  function indexAt({ currentTarget, clientX, clientY }) {
    const box = currentTarget.getBoundingClientRect();
    const along = (share, cells) => Math.max(0, Math.min(cells - 1, Math.floor(share * cells)));
    const index =
      along((clientY - box.top) / box.height, rows) * columns +
      along((clientX - box.left) / box.width, columns);
    return Math.min(index, total - 1);
  }

  return h(
    "div",
    {
      class: "grid",
      vars: { "--width": `${columns * CELL_PX}px` },
      onclick: (event) => onPick(indexAt(event)),
      onpointermove: (event) =>
        (event.currentTarget.title = `Index ${indexAt(event)}: ${wordsOf(indexAt(event))}`),
    },
    h(
      "svg",
      { viewBox: `0 0 ${columns} ${rows}`, "aria-hidden": "true" },
      // The worst is drawn last, and with an outline, so that one cell among many still shows.
      found
        .toReversed()
        .map(([name, indexes]) =>
          h("path", { class: `${CONDITIONS[name][0]} ${name}`, d: indexes.map(cell).join("") }),
        ),
    ),
  );
}
