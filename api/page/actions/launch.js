// Makes a child of a parameterized or a periodic job.

import { base64, utf8 } from "../format.js";
import { field, textArea, textInput } from "../parts/fields.js";
import { checkUnchanged, nameOf, sendTo } from "./job-requests.js";

export function dispatch(job) {
  const { Payload, MetaRequired, MetaOptional } = job.ParameterizedJob;
  const inputs = [
    ...(MetaRequired ?? []).map((key) => [key, textInput({ required: true })]),
    ...(MetaOptional ?? []).map((key) => [key, textInput({ placeholder: job.Meta?.[key] ?? "optional" })]),
  ];
  const payload = textArea("", 4, { required: Payload === "required" });
  // With them, to try the same values again after a lost answer cannot make a second job.
  const tokens = new Map();
  return {
    title: `Dispatch ${nameOf(job)}?`,
    fields: [inputs.map((pair) => field(...pair)), Payload !== "forbidden" && field("Payload", payload)],
    effect: () => "This makes one new job from it, with these values, and runs that.",
    verb: "Dispatch",
    async run() {
      const Meta = Object.fromEntries(
        inputs.map(([key, input]) => [key, input.value]).filter(([, value]) => value),
      );
      const asked = { Meta, Payload: base64(utf8(payload.value)) };
      const values = JSON.stringify(asked);
      if (!tokens.has(values))
        tokens.set(values, `page-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`);
      const answer = await sendTo(job, "/dispatch", { ...asked, IdempotencyToken: tokens.get(values) });
      return `Dispatched ${answer.DispatchedJobID}.`;
    },
  };
}

export const launch = (job) => ({
  title: `Launch ${nameOf(job)} now?`,
  effect: () => "This runs it once, at once. Its schedule stays as it is.",
  verb: "Launch",
  async run(signal) {
    await checkUnchanged(job, signal);
    await sendTo(job, "/periodic/force", {});
    return `Launched ${job.ID}.`;
  },
});
