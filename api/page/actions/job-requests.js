// What the actions on a job share.

import { send } from "../api.js";
import { segment } from "../links.js";

export const nameOf = (job) => `${job.ID} in ${job.Namespace}`;

export const sendTo = (job, part, body) =>
  send("PUT", `job/${segment(job.ID)}${part}`, { namespace: job.Namespace }, body);
