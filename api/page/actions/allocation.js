// What can be done to an allocation.

import { send } from "../api.js";
import { placeOf } from "../links.js";
import { field } from "../parts/fields.js";
import { button, buttonLink, choice } from "../parts/widgets.js";
import { confirm } from "./confirm.js";

const LIVE = ["pending", "running", "restarting", "unhealthy"];

export function allocationActions(view, row) {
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
    isSteerable && button("Stop", () => confirm(view, stop(row)), "danger"),
  ];
}

function restart({ ID, Name, NodeName, Tasks }) {
  const task = choice("Task", [["", "All that run"], ...Tasks.map((each) => [each, each])]);
  return {
    title: `Restart ${Name}?`,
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

const stop = ({ ID, Name, NodeName }) => ({
  title: `Stop ${Name}?`,
  effect: () => `This stops it on ${NodeName}. A new allocation takes its place, perhaps on another node.`,
  verb: "Stop",
  isDangerous: true,
  async run() {
    await send("PUT", `allocation/${ID}/stop`, {}, {});
    return `Stopped ${Name}.`;
  },
});
