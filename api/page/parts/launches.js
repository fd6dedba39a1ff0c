// When a periodic job launches, and what it or a parameterized job has launched.

import { h } from "../dom.js";
import { ago, duration, moment, soon } from "../format.js";
import { jobLink, segment } from "../links.js";
import { JOB_CONDITIONS } from "./job-summary.js";
import { list } from "./list.js";
import { badge, card, empty, facts, quiet, table } from "./widgets.js";

export function scheduleCard({ Periodic }, { NextLaunch, Launches }) {
  const specs = [Periodic.Spec, ...(Periodic.Specs ?? [])].filter(Boolean);
  return card(
    "Schedule",
    facts({
      Cron: specs.map((spec, place) => [place > 0 && ", ", h("code", null, spec)]),
      "Time zone": Periodic.TimeZone,
      "Next launch": NextLaunch ? [moment(NextLaunch), quiet(", ", soon(NextLaunch))] : "None",
      Overlap: Periodic.ProhibitOverlap ? "Prohibited" : "Allowed",
    }),
    Launches.length === 0
      ? empty("No launch has ended yet.")
      : table(
          "Last launches that ended",
          Launches,
          {
            Began: (each) => moment(each.StartTime),
            Outcome: (each) => badge(each.Outcome),
            "#Took": (each) => duration(each.EndTime - each.StartTime),
            Reason: (each) => each.Reason,
          },
          (each) => each.JobID,
        ),
  );
}

export function launchesCard(view, parent) {
  const { controls, element } = list(view, {
    noun: "launches",
    path: `ui/job/${segment(parent.ID)}/launches`,
    ask: (filters) => ({ ...filters, namespace: parent.Namespace }),
    topics: ["Job", "Allocation", "Evaluation"],
    statuses: JOB_CONDITIONS,
    nothing: "None, or none that has not been collected.",
    draw: (rows) =>
      table(
        "Launches",
        rows,
        {
          Name: (job) => jobLink(job.Namespace, job.ID),
          Status: (job) => badge(job.Condition),
          Reason: (job) => job.Reason,
          Launched: (job) => quiet(ago(job.SubmitTime)),
        },
        (job) => job.ID,
      ),
  });
  return h(
    "section",
    { class: "card", "aria-label": "Launches" },
    h("div", { class: "apart" }, h("h2", null, "Launches"), controls),
    element,
  );
}
