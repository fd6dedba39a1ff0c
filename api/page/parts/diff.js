// What differs between two versions of a job, from the tree that the servers give.

import { h } from "../dom.js";
import { andMore, empty, quiet } from "./widgets.js";

const KINDS = { Added: ["+", "good"], Deleted: ["−", "bad"], Edited: ["~", "warn"] };
const MOST_LINES = 500;

export function diffList(diff) {
  const lines = [...linesOf(diff, 0)];
  if (!lines.length) return empty("Nothing differs.");
  return h(
    "div",
    { class: "diff", role: "group", "aria-label": "Changes" },
    lines
      .slice(0, MOST_LINES)
      .map(([depth, { Type, Annotations }, words]) =>
        h(
          "p",
          { class: KINDS[Type][1], vars: { "--depth": depth } },
          h("strong", null, KINDS[Type][0], " "),
          words,
          Annotations?.length > 0 && quiet(` (${Annotations.join(", ")})`),
        ),
      ),
    andMore(lines.length - MOST_LINES),
  );
}

const changed = (parts) => (parts ?? []).filter((each) => each.Type in KINDS);

function* linesOf({ Fields, Objects, TaskGroups, Tasks }, depth) {
  for (const field of changed(Fields)) yield [depth, field, `${field.Name}: ${valuesOf(field)}`];
  for (const [noun, parts] of [
    ["", Objects],
    ["Group ", TaskGroups],
    ["Task ", Tasks],
  ]) {
    for (const part of changed(parts)) {
      yield [depth, part, noun + part.Name];
      yield* linesOf(part, depth + 1);
    }
  }
}

function valuesOf({ Type, Old, New }) {
  const [before, after] = [Old, New].map((value) => JSON.stringify(value));
  return Type === "Edited" ? `${before} → ${after}` : Type === "Added" ? after : before;
}
