// What would happen if a job were run.

import { h } from "../dom.js";
import { plural, sum } from "../format.js";
import { diffList } from "./diff.js";
import { card, notice } from "./widgets.js";

const VERBS = {
  Place: "starts",
  Canary: "tries out",
  DestructiveUpdate: "replaces",
  InPlaceUpdate: "updates in place",
  Migrate: "moves",
  Stop: "stops",
  Preemptions: "evicts from other jobs",
};

export function planInWords(job, { Annotations, Diff, FailedTGAllocs, JobModifyIndex, ReplacedGroups }) {
  const groups = Object.values(Annotations.DesiredTGUpdates ?? {});
  const steps = Object.entries(VERBS)
    .map(([name, verb]) => [name, verb, sum(groups.map((group) => group[name]))])
    .filter(([, , amount]) => amount)
    .map(
      ([name, verb, amount]) =>
        `${verb} ${name === "Canary" ? plural(amount, "canary", "canaries") : plural(amount, "allocation")}`,
    );
  const version = !JobModifyIndex
    ? "This makes a new job."
    : Diff.Type === "None"
      ? `This leaves ${job.ID} as it is.`
      : `This makes a new version of ${job.ID}.`;
  // A plan counts only the first step of a rollout. What it puts off is among those that it ignores.
  const isPutOff = (group) => Annotations.DesiredTGUpdates?.[group]?.Ignore > 0;
  const later = job.Type?.endsWith("batch") ? [] : ReplacedGroups.filter(isPutOff);
  return [
    version,
    steps.length
      ? `To begin with, it ${new Intl.ListFormat("en").format(steps)}.`
      : "No allocation changes now.",
    later.length > 0 && `As the rollout goes on, it replaces every older allocation of ${later.join(", ")}.`,
    Object.keys(FailedTGAllocs ?? {}).length > 0 && "Some of it finds no room, and will wait.",
  ]
    .filter(Boolean)
    .join(" ");
}

export const planCard = (job, plan, action) =>
  card(
    "Plan",
    h("p", { class: "reason" }, planInWords(job, plan)),
    plan.Warnings !== "" && notice("warn lines", "warnings", plan.Warnings),
    diffList(plan.Diff),
    h("div", { class: "controls" }, action),
  );
