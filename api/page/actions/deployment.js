// Steers a deployment that is under way.

import { send } from "../api.js";
import { h } from "../dom.js";
import { plural, sum } from "../format.js";
import { button } from "../parts/widgets.js";
import { confirm } from "./confirm.js";
import { nameOf } from "./job-requests.js";

export function deploymentActions(view, job, { ID, Status, JobVersion, TaskGroups }, may) {
  if (!["running", "paused"].includes(Status)) return null;
  const groups = Object.values(TaskGroups);
  const canaries = sum(groups.map((group) => (group.Promoted ? 0 : group.DesiredCanaries)));

  const promote = () =>
    confirm(view, {
      title: `Promote version ${JobVersion} of ${nameOf(job)}?`,
      effect: () =>
        `This accepts its ${plural(canaries, "canary", "canaries")}, and replaces the allocations of ` +
        `older versions with version ${JobVersion}.`,
      verb: "Promote",
      async run() {
        await send("PUT", `deployment/promote/${ID}`, {}, { All: true });
        return `Promoted version ${JobVersion}.`;
      },
    });

  const fail = () =>
    confirm(view, {
      title: `Fail the deployment of ${nameOf(job)}?`,
      effect: () =>
        `This ends the rollout of version ${JobVersion}. ` +
        (groups.some((group) => group.AutoRevert)
          ? "The job goes back to its last stable version, if it has one."
          : "The job is not reverted."),
      verb: "Fail",
      isDangerous: true,
      async run() {
        await send("PUT", `deployment/fail/${ID}`, {}, {});
        return `Failed the deployment of version ${JobVersion}.`;
      },
    });

  return h(
    "div",
    { class: "controls" },
    canaries > 0 && may.includes("promote-deployment") && button("Promote", promote),
    may.includes("fail-deployment") && button("Fail", fail, "danger"),
  );
}
