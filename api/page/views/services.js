import { h } from "../dom.js";
import { allocLink, jobLink, nodeLink, placeOf, segment } from "../links.js";
import { problem } from "../live.js";
import { list } from "../parts/list.js";
import { badge, heading, table } from "../parts/widgets.js";

const PER_PAGE = 50;
const TOPICS = ["Allocation", "Node"];

export function servicesView(view) {
  if (!view.access.ReadsJobs) return [heading("Services"), problem({ status: 403 })];
  const { controls, element } = list(view, {
    noun: "services",
    path: "ui/services",
    ask: (filters) => ({ ...filters, namespace: "*" }),
    topics: TOPICS,
    statuses: ["passing", "degraded", "failing"],
    hint: "Search by name or namespace",
    nothing: "No allocation offers a service.",
    draw: (rows) =>
      table(
        "Services",
        rows,
        {
          Name: (each) => h("a", { href: placeOf("services", each.Namespace, each.Name) }, each.Name),
          Namespace: (each) => each.Namespace,
          Status: (each) => badge(each.Condition),
          "#Passing": (each) => `${each.Passing} of ${each.Instances}`,
          Tags: (each) => each.Tags.join(", "),
        },
        (each) => `${each.Namespace}/${each.Name}`,
      ),
  });
  return [heading("Services"), h("div", { class: "card" }, controls, element)];
}

export function serviceView(view, namespace, name) {
  const { element } = list(view, {
    noun: "instances",
    path: `service/${segment(name)}`,
    ask: () => ({ namespace, per_page: PER_PAGE, passing: "false" }),
    topics: TOPICS,
    nothing: "No allocation offers this service.",
    draw: (rows) =>
      table(
        "Instances",
        rows,
        {
          Address: ({ Address, Port }) =>
            h("code", null, `${Address.includes(":") ? `[${Address}]` : Address}:${Port}`),
          Status: (each) => badge(each.Passing ? "passing" : "failing"),
          Job: (each) => jobLink(each.Namespace, each.JobID),
          Allocation: (each) => allocLink(each.AllocID, each.AllocID.slice(0, 8)),
          Node: (each) => (view.access.Nodes ? nodeLink(each.NodeID, each.NodeName) : each.NodeName),
          Tags: (each) => each.Tags?.join(", "),
        },
        (each) => each.ID,
      ),
  });
  return [heading(name, { above: ["Service in ", namespace] }), h("div", { class: "card" }, element)];
}
