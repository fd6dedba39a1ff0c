// What can be done to an allocation.

import { send } from "../api.js";
import { placeOf } from "../links.js";
import { field } from "../parts/fields.js";
import { button, buttonLink, choice } from "../parts/widgets.js";
import { confirm } from "./confirm.js";

const LIVE = ["pending", "running", "restarting", "unhealthy"];

export function allocationActions(view, row, job) {
  const isSteerable = row.May.includes("alloc-lifecycle") && LIVE.includes(row.Condition);
  const isReachable = !row.NoLogs;
  return [
    isReachable &&
      row.May.includes("read-fs") &&
      buttonLink("Files", placeOf("allocations", row.ID, "files")),
    isReachable &&
      row.ClientStatus === "running" &&
      row.MayExec.length > 0 &&
      buttonLink("Terminal", placeOf("allocations", row.ID, "terminal")),
    isSteerable && isReachable && button("Restart", () => confirm(view, restart(row))),
    isSteerable && button("Stop", () => confirm(view, stop(row, job)), "danger"),
  ];
}

function restart({ ID, Name, Namespace, NodeName, Tasks }) {
  const task = choice("Task", [["", "All that run"], ...Tasks.map((each) => [each, each])]);
  return {
    title: `Restart ${Name} in ${Namespace}?`,
    fields: Tasks.length > 1 && field("Task", task),
    effect: () =>
      `This stops ${task.value ? `the task ${task.value}` : "its running tasks"}, to start again in ` +
      `place on ${NodeName}.`,
    verb: "Restart",
    isDangerous: true,
    async run() {
      await send("PUT", `client/allocation/${ID}/restart`, {}, { TaskName: task.value });
      return `Restarted ${Name}.`;
    },
  };
}

function sequel({ Gang, Type }) {
  if (Gang && Type === "batch")
    return "The rest of its gang is stopped too, and all that have not succeeded begin again.";
  return `A new allocation takes its place, ${["system", "sysbatch"].includes(Type) ? "on the same" : "perhaps on another"} node.`;
}

const stop = ({ ID, Name, Namespace, NodeName }, job) => ({
  title: `Stop ${Name} in ${Namespace}?`,
  effect: () => `This stops it on ${NodeName}. ${sequel(job)}`,
  verb: "Stop",
  isDangerous: true,
  async run() {
    await send("PUT", `allocation/${ID}/stop`, {}, {});
    return `Stopped ${Name}.`;
  },
});
