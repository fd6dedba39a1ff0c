// Why a job waits.

import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { nodeLink } from "../links.js";
import { table } from "./widgets.js";

const MOST_GROUPS = 10;

export function explanationCard({ Reason, Groups }, access) {
  const waiting = Object.entries(Groups)
    .filter(([, group]) => group.Queued && group.Nodes)
    .slice(0, MOST_GROUPS);
  return h(
    "section",
    { class: "card attention", "aria-label": "Why it waits", "data-key": "explanation" },
    h("h2", null, "Why it waits"),
    h("p", { class: "reason" }, Reason),
    waiting.map(([name, group]) => [
      h("h3", null, `Group ${name}: room on ${count(group.NodesWithRoom)} of ${plural(group.Nodes, "node")}`),
      h(
        "div",
        { class: "columns" },
        group.Removed.length > 0 &&
          panel(
            "What rules nodes out",
            table("Rules", group.Removed, {
              Rule: (each) => each.Rule,
              "#Nodes": (each) => count(each.Nodes),
            }),
          ),
        group.Closest.length > 0 &&
          panel(
            "Nodes that come closest",
            table("Closest nodes", group.Closest, {
              Node: (each) => (access.Nodes ? nodeLink(each.NodeID, each.NodeName) : each.NodeName),
              Lacks: (each) => each.Lacks,
            }),
          ),
      ),
    ]),
  );
}

const panel = (title, content) => h("div", { class: "panel" }, h("h4", null, title), content);
