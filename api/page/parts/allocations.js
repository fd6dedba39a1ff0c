import { h } from "../dom.js";
import { ago } from "../format.js";
import { allocLink, nodeLink } from "../links.js";
import { list } from "./list.js";
import { badge, clipped, quiet, table } from "./widgets.js";

const CONDITIONS = [
  "running",
  "pending",
  "restarting",
  "unhealthy",
  "failed",
  "lost",
  "unknown",
  "complete",
  "stopping",
  "stopped",
  "evicted",
];

/** Those of a job, if it is given, or else of a node. Gives the element, and `show`, which sets the filters. */
export function allocationsCard(view, path, job, onRows) {
  const { controls, element, show } = list(view, {
    noun: "allocations",
    path,
    ask: (filters) => ({ ...filters, namespace: job?.Namespace }),
    onRows,
    topics: ["Allocation"],
    statuses: CONDITIONS,
    hint: "Search by name, [index] or id",
    allMeans: job?.Type === "batch" && "Earlier attempts",
    nothing: "No allocations.",
    draw: (rows) =>
      table(
        "Allocations",
        rows,
        {
          Name: (row) => allocLink(row.ID, row.Name),
          ID: (row) => h("code", { class: "quiet" }, row.ID.slice(0, 8)),
          Status: (row) => [badge(row.Condition), row.Canary && badge("canary")],
          Namespace: !job && ((row) => row.Namespace),
          Node: job && ((row) => (view.access.Nodes ? nodeLink(row.NodeID, row.NodeName) : row.NodeName)),
          "#Version": (row) => row.JobVersion,
          "Last event": (row) => row.LastEvent && clipped(row.LastEvent),
          Changed: (row) => quiet(ago(row.ModifyTime)),
        },
        (row) => row.ID,
      ),
  });
  return {
    show,
    element: h(
      "section",
      { class: "card", "aria-label": "Allocations" },
      h(
        "div",
        { class: "apart" },
        h("div", null, h("h2", null, "Allocations"), quiet("Open one for its task events and logs.")),
        controls,
      ),
      element,
    ),
  };
}
