import { h } from "../dom.js";
import { ago } from "../format.js";
import { placeOf } from "../links.js";
import { problem } from "../live.js";
import { list } from "../parts/list.js";
import { buttonLink, heading, quiet, table } from "../parts/widgets.js";

const PER_PAGE = 50;
const POLL_MS = 5_000; // variables make no events

export function variablesView(view) {
  if (!view.access.Variables) return [heading("Variables"), problem({ status: 403 })];
  const { controls, element } = list(view, {
    noun: "variables",
    path: "vars",
    ask: ({ search }) => ({ namespace: "*", per_page: PER_PAGE, prefix: search }),
    topics: [],
    pollMs: POLL_MS,
    hint: "The start of a path",
    nothing: "No variables.",
    draw: (rows) =>
      table(
        "Variables",
        rows,
        {
          Path: (each) => h("a", { href: placeOf("variables", each.Namespace, each.Path) }, each.Path),
          Namespace: (each) => each.Namespace,
          Changed: (each) => quiet(ago(each.ModifyTime)),
        },
        (each) => `${each.Namespace}/${each.Path}`,
      ),
  });
  return [
    heading("Variables", {
      actions: view.access.WritesVariables && buttonLink("New variable", "#/variables/new"),
    }),
    h("div", { class: "card" }, controls, element),
  ];
}
