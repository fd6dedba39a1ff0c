// What the actions on a job share.

import { ApiError, get, send } from "../api.js";
import { segment } from "../links.js";

export const nameOf = (job) => `${job.ID} in ${job.Namespace}`;

export const sendTo = (job, part, body) =>
  send("PUT", `job/${segment(job.ID)}${part}`, { namespace: job.Namespace }, body);

/** For a route that takes no version: refuses if the job is no longer the one that the dialog spoke of. */
export async function checkUnchanged(job, signal) {
  const { JobModifyIndex } = await get(`job/${segment(job.ID)}`, { namespace: job.Namespace }, signal);
  if (JobModifyIndex !== job.JobModifyIndex) {
    throw new ApiError(
      409,
      "Somebody has changed the job meanwhile. Nothing was done. Cancel, and look again.",
    );
  }
}
