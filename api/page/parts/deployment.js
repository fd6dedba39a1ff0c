import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, bar, card, quiet, table } from "./widgets.js";

const MOST_GROUPS = 50;

export const deploymentCard = (deployment, actions) =>
  card(
    "Deployment",
    h(
      "p",
      null,
      deploymentBadge(deployment),
      ` Version ${deployment.JobVersion}. `,
      quiet(deployment.StatusDescription),
    ),
    table("Deployment", Object.entries(deployment.TaskGroups).slice(0, MOST_GROUPS), {
      Group: ([name]) => name,
      Healthy: ([, group]) => progress(group),
      "#Placed": ([, group]) => count(group.PlacedAllocs),
      "#Unhealthy": ([, group]) => count(group.UnhealthyAllocs),
      Canaries: ([, group]) => canaries(group),
    }),
    actions,
  );

/** One that had nothing to place has proved nothing, so it is not green. */
export function deploymentBadge({ Status, TaskGroups }) {
  const isIdle = Object.values(TaskGroups).every((group) => !group.DesiredTotal);
  return badge(Status === "running" ? "deploying" : Status === "successful" && isIdle ? "empty" : Status);
}

const progress = ({ HealthyAllocs, UnhealthyAllocs, DesiredTotal }) =>
  h(
    "div",
    { class: "measured" },
    bar(
      [
        [HealthyAllocs, "good"],
        [UnhealthyAllocs, "bad"],
      ],
      Math.max(DesiredTotal, HealthyAllocs + UnhealthyAllocs),
    ),
    `${count(HealthyAllocs)} of ${count(DesiredTotal)}`,
  );

function canaries({ DesiredCanaries, PlacedCanaries, Promoted }) {
  if (!DesiredCanaries) return quiet("none");
  return Promoted ? "promoted" : `${count(PlacedCanaries?.length)} of ${count(DesiredCanaries)}`;
}
