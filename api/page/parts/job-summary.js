// A job in one line.

import { h } from "../dom.js";
import { count, plural, soon, sum } from "../format.js";
import { bar, quiet, toneOf } from "./widgets.js";

export const STAGES = ["Running", "Starting", "Queued", "Complete", "Failed", "Lost", "Unknown"];
export const JOB_CONDITIONS = [
  "failing",
  "failed",
  "degraded",
  "rolled-back",
  "unplaced",
  "queued",
  "held",
  "starting",
  "deploying",
  "running",
  "succeeded",
  "scheduled",
  "parameterized",
  "disabled",
  "stopped",
];

export const inStage = (groups, stage) => sum(Object.values(groups ?? {}).map((group) => group[stage]));

/** What a row of the list of jobs is doing: its allocations by stage, or else its launches. */
export const activity = (row) => (row.Summary ? stages(row) : launches(row));

function stages({ Summary: groups, Condition }) {
  // What runs of a failing job may be between two crashes, or fail its checks, so it is not green.
  const plain = Condition === "failing" ? ["starting", "running"] : ["starting"];
  const parts = STAGES.map((stage) => [inStage(groups, stage), stage.toLowerCase()]).filter(
    ([amount]) => amount,
  );
  return h(
    "div",
    { class: "measured" },
    bar(
      parts.map(([amount, word]) => [amount, plain.includes(word) ? "plain" : toneOf(word)]),
      sum(parts.map(([amount]) => amount)),
    ),
    quiet(parts.map(([amount, word]) => inWords(amount, word)).join(", ") || "none"),
  );
}

// Failures add up over retries, so they are not called allocations or indexes.
const inWords = (amount, word) =>
  word === "failed" ? plural(amount, "failed attempt") : `${count(amount)} ${word}`;

function launches({ Outcomes = [], NextLaunch }) {
  const failed = Outcomes.filter((each) => each === "failed").length;
  const past = Outcomes.length > 0 && `${failed} of the last ${Outcomes.length} failed`;
  return (
    (past || NextLaunch) &&
    h(
      "div",
      { class: "measured" },
      past &&
        bar(
          Outcomes.toReversed().map((each) => [1, toneOf(each)]),
          Outcomes.length,
        ),
      quiet(past, NextLaunch && [past ? ", next " : "next ", soon(NextLaunch)]),
    )
  );
}
