// Batch work along time: what runs, the room that is kept for the head of the queue, and what may follow.

import { h } from "../dom.js";
import { amounts, count, duration, plural } from "../format.js";
import { jobLink } from "../links.js";
import { card, empty, quiet } from "./widgets.js";

const MOST_WAITING = 10;
const LEAST_SPAN = 60e9;
const LEGEND = [
  ["accent", "runs"],
  ["warn", "room is kept"],
  ["info", "expected to run"],
  ["plain guess", "no time limit"],
];

export function timelineCard({ Now, Running, RunningJobs }, entries) {
  const waiting = entries.filter((each) => each.EstimatedStart || each.ReservedNodes).slice(0, MOST_WAITING);
  const rows = [
    ...Running.map((each) => runningRow(each, Now)),
    ...waiting.map((each) => waitingRow(each, Now)),
  ];
  if (!rows.length) return card("Timeline", empty("No batch work runs, and none is about to."));
  const times = rows
    .flatMap((row) => row.spans.flatMap(([, start, end]) => [start, end]))
    .filter(Number.isFinite);
  const ahead = 1.1 * Math.max(LEAST_SPAN, Math.max(...times) - Now);
  const behind = Math.min(ahead, Math.max(ahead / 10, Now - Math.min(...times)));
  const x = (time) => Math.max(0, Math.min(100, (100 * (time - Now + behind)) / (behind + ahead)));
  const span = ([kind, start, end]) =>
    h("rect", {
      class: kind,
      x: `${x(start)}%`,
      width: `${Math.max(0.4, x(end) - x(start))}%`,
      y: 5,
      height: 14,
      rx: 2,
    });
  return card(
    "Timeline",
    h(
      "ul",
      { class: "timeline" },
      h(
        "li",
        { class: "axis quiet", "aria-hidden": "true" },
        h("div"),
        h(
          "div",
          { vars: { "--now": `${x(Now)}%` } },
          h("span", { class: "now" }, "now"),
          h("span", null, `in ${duration(ahead)}`),
        ),
      ),
      rows.map(({ job, words, spans }) =>
        h(
          "li",
          null,
          h("div", null, jobLink(job.Namespace, job.JobID), " ", quiet(words)),
          h(
            "svg",
            { "aria-hidden": "true" },
            spans.map(span),
            h("line", { x1: `${x(Now)}%`, x2: `${x(Now)}%`, y1: 0, y2: "100%" }),
          ),
        ),
      ),
    ),
    h(
      "p",
      { class: "key quiet" },
      LEGEND.map(([kind, words]) => h("span", null, h("span", { class: `swatch ${kind}` }), words)),
      RunningJobs > Running.length &&
        `These are the largest ${Running.length} of ${count(RunningJobs)} running jobs.`,
    ),
  );
}

const runningRow = (job, now) => ({
  job,
  words:
    `holds ${amounts(job.Held)}, ` +
    (job.End ? `ends within ${duration(Math.max(0, job.End - now))}` : "with no time limit"),
  spans: job.End
    ? [["accent", job.Start, job.End]]
    : [
        ["accent", job.Start, now],
        ["plain guess", now, Infinity],
      ],
});

function waitingRow(job, now) {
  const start = job.EstimatedStart ? Math.max(now, job.EstimatedStart) : Infinity;
  const words = [
    job.ReservedNodes > 0 && `has room kept on ${plural(job.ReservedNodes, "node")}`,
    start < Infinity && `${job.IsStartFirm ? "starts within" : "may start in"} ${duration(start - now)}`,
  ];
  const spans = [
    job.ReservedNodes > 0 && ["warn", now, start],
    start < Infinity &&
      (job.MaxRunDuration ? ["info", start, start + job.MaxRunDuration] : ["plain guess", start, Infinity]),
  ];
  return { job, words: words.filter(Boolean).join(", "), spans: spans.filter(Boolean) };
}
