import { nodeActions } from "../actions/node.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { segment } from "../links.js";
import { live, problem } from "../live.js";
import { allocationsCard } from "../parts/allocations.js";
import { numaCard } from "../parts/numa-map.js";
import { badge, facts, heading, meters, pairs } from "../parts/widgets.js";

export function nodeView(view, id) {
  if (!view.access.Nodes) return [heading("Node"), problem({ status: 403 })];
  const path = `node/${segment(id)}`;
  const { element } = live(view, {
    topics: ["Node", "Allocation"],
    load: (signal) => Promise.all([get(path, {}, signal), get(`ui/${path}`, {}, signal)]),
    draw: ([node, usage]) => [
      heading(node.Name, { above: "Node", beside: badge(usage.Condition), actions: nodeActions(view, node) }),
      h(
        "div",
        { class: "card", "data-key": "facts" },
        about(node),
        usage.Condition !== "down" && meters(usage),
      ),
      numaCard(node, usage),
      pairs("Host volumes", volumePaths(node)),
      pairs("Attributes", node.Attributes),
      pairs("Meta", node.Meta),
    ],
  });
  return [element, allocationsCard(view, `ui/${path}/allocations`).element];
}

const volumePaths = ({ HostVolumes }) =>
  Object.fromEntries(
    Object.entries(HostVolumes ?? {}).map(([name, { Path, ReadOnly }]) => [
      name,
      ReadOnly ? `${Path} (read-only)` : Path,
    ]),
  );

const about = (node) =>
  facts({
    ID: h("code", null, node.ID),
    Address: node.HTTPAddr,
    Datacenter: node.Datacenter,
    Pool: node.NodePool,
    Class: node.NodeClass,
    Drivers: Object.keys(node.Drivers ?? {})
      .filter((name) => node.Drivers[name].Healthy)
      .join(", "),
    Note: node.LastDrain?.Meta?.trouble || node.StatusDescription,
  });
