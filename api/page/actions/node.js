// Takes a node out of service, and puts it back.

import { send } from "../api.js";
import { duration } from "../format.js";
import { checkbox, field, tick } from "../parts/fields.js";
import { button, choice } from "../parts/widgets.js";
import { confirm } from "./confirm.js";

const MINUTE = 60e9;
const DEADLINES = [60 * MINUTE, 10 * MINUTE, 24 * 60 * MINUTE];
const [NO_DEADLINE, AT_ONCE] = [0, -1];

export function nodeActions(view, node) {
  if (!view.access.WritesNodes) return null;
  const offer = (words, action, kind) => button(words, () => confirm(view, action(node)), kind);
  if (node.Drain) return offer("End the drain", endDrain);
  return [
    offer(node.SchedulingEligibility === "eligible" ? "Make ineligible" : "Make eligible", flipEligibility),
    node.Status !== "down" && offer("Drain", drain, "danger"),
  ];
}

function drain({ ID, Name }) {
  const deadline = choice("Deadline", [
    ...DEADLINES.map((each) => [each, duration(each)]),
    [NO_DEADLINE, "None"],
    [AT_ONCE, "At once"],
  ]);
  const keepsSystem = checkbox();
  const fate = () =>
    ({
      [AT_ONCE]:
        "All its allocations are stopped at once, batch work too, and placed elsewhere if there is room.",
      [NO_DEADLINE]: "Its services move to other nodes, and its batch work runs to its end.",
    })[deadline.value] ??
    "Its services move to other nodes. Whatever still runs after " +
      `${duration(Number(deadline.value))} is stopped, batch work too.`;
  return {
    title: `Drain ${Name}?`,
    fields: [field("Deadline", deadline), tick("Leave system jobs running", keepsSystem)],
    effect: () =>
      `It takes no more work. ${fate()} System jobs ${keepsSystem.checked ? "stay" : "stop last"}.`,
    verb: "Drain",
    isDangerous: true,
    async run() {
      const DrainSpec = { Deadline: Number(deadline.value), IgnoreSystemJobs: keepsSystem.checked };
      await send("PUT", `node/${ID}/drain`, {}, { DrainSpec });
      return `Draining ${Name}.`;
    },
  };
}

const takesWork = (status) => `It takes work again${status === "ready" ? "" : " once it is back"}.`;

const endDrain = ({ ID, Name, Status }) => ({
  title: `End the drain of ${Name}?`,
  effect: () => `${takesWork(Status)} What has moved away does not come back.`,
  verb: "End the drain",
  async run() {
    await send("PUT", `node/${ID}/drain`, {}, { DrainSpec: null, MarkEligible: true });
    return `Ended the drain of ${Name}.`;
  },
});

function flipEligibility({ ID, Name, Status, SchedulingEligibility }) {
  const [Eligibility, effect] =
    SchedulingEligibility === "eligible"
      ? ["ineligible", "It takes no more work. What runs there stays."]
      : ["eligible", takesWork(Status)];
  return {
    title: `Make ${Name} ${Eligibility}?`,
    effect: () => effect,
    verb: `Make ${Eligibility}`,
    async run() {
      await send("PUT", `node/${ID}/eligibility`, {}, { Eligibility });
      return `${Name} is ${Eligibility}.`;
    },
  };
}
