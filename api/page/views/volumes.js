import { get } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { allocLink, jobLink, nodeLink, placeOf, segment } from "../links.js";
import { live, problem } from "../live.js";
import { list } from "../parts/list.js";
import { andMore, badge, card, empty, facts, heading, pairs, quiet, table } from "../parts/widgets.js";

const PER_PAGE = 50;
const TOPICS = ["HostVolume", "Node"];

const nodeOf = ({ NodeID }, access) => (access.Nodes ? nodeLink(NodeID) : NodeID.slice(0, 8));

export function volumesView(view) {
  if (!view.access.Volumes) return [heading("Volumes"), problem({ status: 403 })];
  const { element } = list(view, {
    noun: "volumes",
    path: "volumes",
    ask: () => ({ type: "host", namespace: "*", per_page: PER_PAGE }),
    topics: TOPICS,
    nothing: ["No volumes yet. Make one with ", h("code", null, "corral volume create"), "."],
    draw: (rows) =>
      table(
        "Volumes",
        rows,
        {
          Name: (each) => h("a", { href: placeOf("volumes", each.Namespace, each.ID) }, each.Name),
          Namespace: (each) => each.Namespace,
          Status: (each) => badge(each.State),
          Node: (each) => nodeOf(each, view.access),
          Pool: (each) => each.NodePool,
          Made: (each) => quiet(ago(each.CreateTime)),
        },
        (each) => each.ID,
      ),
  });
  return [
    heading("Volumes"),
    h(
      "div",
      { class: "card" },
      element,
      quiet("Those that a node's settings declare are in that node's view."),
    ),
  ];
}

export function volumeView(view, namespace, id) {
  const draw = (volume) => [
    heading(volume.Name, { above: ["Volume in ", namespace], beside: badge(volume.State) }),
    h(
      "div",
      { class: "card", "data-key": "facts" },
      facts({
        ID: h("code", null, volume.ID),
        Node: nodeOf(volume, view.access),
        Path: volume.HostPath && h("code", null, volume.HostPath),
        Plugin: volume.PluginID,
        Access: volume.RequestedCapabilities?.map((each) => each.AccessMode).join(", "),
        Made: ago(volume.CreateTime),
      }),
    ),
    card(
      "Used by",
      volume.Allocations ? users(volume.Allocations) : empty("No allocation that you may see."),
    ),
    pairs("Parameters", volume.Parameters),
  ];
  const load = (signal) => get(`volume/host/${segment(id)}`, { namespace }, signal);
  return live(view, { topics: [...TOPICS, "Allocation"], load, draw }).element;
}

const users = (allocs) => [
  table(
    "Used by",
    allocs.slice(0, PER_PAGE),
    {
      Allocation: (each) => allocLink(each.ID, each.Name),
      Job: (each) => jobLink(each.Namespace, each.JobID),
      Node: (each) => each.NodeName,
      Placed: (each) => quiet(ago(each.CreateTime)),
    },
    (each) => each.ID,
  ),
  andMore(allocs.length - PER_PAGE),
];
