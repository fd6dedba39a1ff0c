// Who waits, for how long, and what each team holds and has used.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, amounts, count, duration, megabytes, megahertz, rough, soon } from "../format.js";
import { jobLink } from "../links.js";
import { live, problem } from "../live.js";
import { timelineCard } from "../parts/timeline.js";
import { andMore, card, empty, heading, quiet, table, usageBar } from "../parts/widgets.js";

const MOST_ROWS = 50;
const USAGE_DAYS = 7;
const REST_MS = 2_000; // the leader works out a forecast for each read
const USAGE_POLL_MS = 60_000;
const REASONS = {
  resources: "room to come free",
  turn: "its turn",
  limit: "its team to be under its limit",
  "no-room": "a node that has room",
};
const RESOURCES = [
  ["CPU", "CPU", megahertz],
  ["MemoryMB", "Memory", megabytes],
  ["GPUs", "GPUs", rough],
];

export function queueView(view) {
  if (!view.access.ReadsJobs) return [heading("Queue"), problem({ status: 403 })];
  const queue = live(view, {
    topics: ["Job", "Allocation", "Evaluation", "Node"],
    leastRestMs: REST_MS,
    load: (signal) =>
      Promise.all(["queue", "ui/running"].map((path) => get(path, { namespace: "*" }, signal))),
    draw: ([report, running]) => [
      timelineCard(running, report.Entries),
      waitingCard(report),
      sharesCard(report.Teams),
    ],
  });
  const since = () => new Date(Date.now() - (USAGE_DAYS - 1) * 86_400_000).toISOString().slice(0, 10);
  const usage = live(view, {
    topics: [],
    pollMs: USAGE_POLL_MS,
    load: (signal) => get("usage", { namespace: "*", by: "team", since: since() }, signal),
    draw: usageCard,
  });
  return [heading("Queue"), queue.element, usage.element];
}

const waitingCard = ({ Entries, WaitingJobs }) =>
  card(
    "Waiting",
    Entries.length === 0
      ? empty("No job waits.")
      : [
          table(
            "Waiting",
            Entries.slice(0, MOST_ROWS),
            {
              Job: (each) => jobLink(each.Namespace, each.JobID),
              "#Place": (each) => count(each.Place),
              Team: (each) => each.Namespace,
              "#Allocations": (each) => count(each.Queued),
              "Next asks for": (each) => amounts(each.Asks),
              "Waits for": (each) => REASONS[each.Reason],
              Since: (each) => quiet(ago(each.WaitingSince)),
              Starts: ({ EstimatedStart, IsStartFirm }) =>
                EstimatedStart ? [!IsStartFirm && "perhaps ", soon(EstimatedStart)] : quiet("no telling"),
            },
            (each) => `${each.Namespace}/${each.JobID}`,
          ),
          andMore(WaitingJobs - Math.min(MOST_ROWS, Entries.length)),
        ],
  );

function sharesCard(teams) {
  const shown = teams.toSorted((a, b) => b.Use - a.Use).slice(0, MOST_ROWS);
  const isNamed = (key) =>
    shown.some(({ Held, Share }) => Held[key] || Share.Guaranteed?.[key] || Share.Limit?.[key]);
  const columns = RESOURCES.filter(([key]) => isNamed(key)).map(([key, label, format]) => [
    `${label} held`,
    (team) => holding(team, key, format),
  ]);
  return card(
    "Shares",
    table(
      "Shares",
      shown,
      {
        Team: (team) => team.Namespace,
        "#Weight": (team) => team.Share.Weight,
        ...Object.fromEntries(columns),
        "#Waiting jobs": (team) => count(team.WaitingJobs),
      },
      (team) => team.Namespace,
    ),
    andMore(teams.length - MOST_ROWS),
  );
}

function holding({ Held, Share }, key, format) {
  const [guaranteed, limit] = [Share.Guaranteed?.[key], Share.Limit?.[key]];
  const bounds = [
    guaranteed > 0 && `${format(guaranteed)} guaranteed`,
    limit >= 0 && `limit ${format(limit)}`,
  ].filter(Boolean);
  return [
    h(
      "div",
      { class: "measured" },
      format(Held[key]),
      (limit || guaranteed) > 0 && usageBar(Held[key], Math.max(Held[key], limit || guaranteed)),
    ),
    bounds.length > 0 && quiet(bounds.join(", ")),
  ];
}

const usageCard = (lines) =>
  card(
    `Use in the last ${USAGE_DAYS} days`,
    lines.length === 0
      ? empty("Nothing has run.")
      : [
          table(
            "Use",
            lines.toSorted((a, b) => b.CPUHours - a.CPUHours).slice(0, MOST_ROWS),
            {
              Team: (each) => each.Namespace,
              "#Allocations": (each) => count(each.Allocations),
              "#CPU hours": (each) => rough(each.CPUHours),
              "#GPU hours": (each) => rough(each.GPUHours),
              "#Mean wait": (each) => duration(each.Waits && (1e9 * each.WaitedSeconds) / each.Waits),
              "#Longest wait": (each) => duration(1e9 * each.LongestWaitSeconds),
            },
            (each) => each.Namespace,
          ),
          andMore(lines.length - MOST_ROWS),
        ],
  );
