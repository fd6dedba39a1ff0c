import { get } from "../api.js";
import { h } from "../dom.js";
import { count, plural, sum } from "../format.js";
import { live } from "../live.js";
import { badge, card, empty, facts, heading, meters, quiet, table, toneOf } from "../parts/widgets.js";

const POLL_MS = 3_000; // lag and elections make no events

export const clusterView = (view) => [
  heading("Cluster"),
  live(view, {
    topics: ["Job", "Node", "Allocation", "Evaluation"],
    pollMs: POLL_MS,
    load: (signal) => get("ui/cluster", { stale: true }, signal),
    draw: (cluster) => [
      !cluster.Leader &&
        h(
          "p",
          { class: "notice bad", role: "alert" },
          "This server knows of no leader. Nothing can change, and these figures may be old.",
        ),
      h("div", { class: "tiles", "data-key": "tiles" }, tiles(cluster, view.access)),
      cluster.Capacity &&
        card(
          "Capacity in use",
          cluster.Capacity.Total.MemoryMB ? meters(cluster.Capacity) : empty("No node is ready."),
        ),
      card("Evaluations", cluster.Queues ? queues(cluster.Queues) : empty("Only a leader has these counts.")),
      card(
        "Servers",
        cluster.Servers ? servers(cluster.Servers) : empty("Seeing them takes an operator policy."),
      ),
    ],
  }).element,
];

function tiles({ Leader, Servers, Capacity, Jobs }, access) {
  const health =
    Servers && `${Servers.filter((each) => each.Healthy).length} of ${plural(Servers.length, "server")}`;
  return [
    tile(
      "Leader",
      Servers?.find((each) => each.Leader)?.Name || Leader || "None",
      health && `${health} healthy`,
    ),
    Capacity && tally("Nodes", "#/nodes", Capacity.Nodes),
    Jobs && tally("Jobs", "#/jobs", Jobs.Conditions),
    Jobs &&
      tile(
        "Running allocations",
        count(Jobs.RunningAllocations),
        Jobs.QueuedAllocations
          ? h(
              "a",
              { href: access.ReadsJobs ? "#/queue" : "#/jobs?status=queued" },
              `${count(Jobs.QueuedAllocations)} waiting for room`,
            )
          : "None waits for room",
      ),
  ];
}

const tile = (label, figure, note) =>
  h(
    "section",
    { class: "card tile", "aria-label": label },
    h("h2", null, label),
    h("p", { class: "figure" }, figure),
    h("p", { class: "quiet" }, note),
  );

const GRAVITY = ["bad", "warn", "good", "accent", "info", "plain"];
const worstFirst = (a, b) => GRAVITY.indexOf(toneOf(a)) - GRAVITY.indexOf(toneOf(b)) || a.localeCompare(b);

const tally = (label, href, counts) =>
  tile(
    label,
    count(sum(Object.values(counts))),
    Object.keys(counts)
      .sort(worstFirst)
      .map((word, place) => [
        place > 0 && ", ",
        h(
          "a",
          { class: `toned ${toneOf(word)}`, href: `${href}?status=${word}` },
          `${count(counts[word])} ${word}`,
        ),
      ]),
  );

const queues = ({ Ready, InFlight, Waiting, Delayed, Blocked }) =>
  facts(
    {
      "Ready to schedule": count(Ready),
      "Being committed": count(InFlight),
      "Waiting their turn": count(Waiting),
      Delayed: count(Delayed),
      Blocked: count(Blocked),
    },
    "facts large",
  );

function role({ Name, Leader, Healthy }) {
  if (!Name) return "unreachable";
  return Leader ? "leader" : Healthy ? "follower" : "behind";
}

const servers = (rows) =>
  table(
    "Servers",
    rows.toSorted((a, b) => a.Name.localeCompare(b.Name)),
    {
      Name: (row) => row.Name || quiet("unknown"),
      Role: (row) => badge(role(row)),
      "Raft address": (row) => h("code", null, row.Address),
      Version: (row) => row.Version,
      "#Last entry": (row) => row.LastIndex !== null && count(row.LastIndex),
      "#Entries behind": (row) => row.Lag !== null && count(row.Lag),
    },
    (row) => row.Address,
  );
