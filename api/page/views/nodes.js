import { h } from "../dom.js";
import { count, megabytes } from "../format.js";
import { nodeLink } from "../links.js";
import { problem } from "../live.js";
import { list } from "../parts/list.js";
import { badge, heading, percent, quiet, table, usageBar } from "../parts/widgets.js";

export function nodesView(view) {
  if (!view.access.Nodes) return [heading("Nodes"), problem({ status: 403 })];
  const { controls, element } = list(view, {
    noun: "nodes",
    path: "ui/nodes",
    topics: ["Node", "Allocation"],
    statuses: ["ready", "draining", "ineligible", "overdue", "initializing", "disconnected", "down"],
    hint: "Search by name, id, pool or class",
    nothing: ["No nodes yet. Start one with ", h("code", null, "corral client"), "."],
    draw: (rows) =>
      table(
        "Nodes",
        rows,
        {
          Name: (node) => nodeLink(node.ID, node.Name),
          Status: (node) => badge(node.Condition),
          Datacenter: (node) => node.Datacenter,
          Pool: (node) => node.NodePool,
          Class: (node) => node.NodeClass,
          "#NUMA nodes": (node) => node.NUMANodes,
          CPU: (node) => usage(node, "CPU", `${count(node.Total.Cores)} cores`),
          Memory: (node) => usage(node, "MemoryMB", megabytes(node.Total.MemoryMB)),
          "#Devices": devices,
        },
        (node) => node.ID,
      ),
  });
  return [heading("Nodes"), h("div", { class: "card" }, controls, element)];
}

function devices({ Used, Total, Condition }) {
  if (!Total.Devices) return quiet("none");
  return Condition === "down"
    ? quiet(`${Total.Devices}, unavailable`)
    : `${Used.Devices} of ${Total.Devices}`;
}

function usage({ Used, Total, Condition }, key, size) {
  if (Condition === "down") return quiet(`${size}, unavailable`);
  return h(
    "div",
    { class: "measured" },
    usageBar(Used[key], Total[key]),
    quiet(`${percent(Used[key], Total[key])} of ${size}`),
  );
}
