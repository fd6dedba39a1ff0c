// What can be done to a job. Each button is there only if the token may, and the job's state admits it.

import { ApiError, describe, get, nullIfMissing, send } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { placeOf, segment } from "../links.js";
import { checkbox, field, tick } from "../parts/fields.js";
import { inStage } from "../parts/job-summary.js";
import { button, buttonLink, choice } from "../parts/widgets.js";
import { confirm } from "./confirm.js";
import { checkUnchanged, nameOf, sendTo } from "./job-requests.js";
import { dispatch, launch } from "./launch.js";

const MOST_RESTARTED = 200; // allocations, each of which takes a request

export function jobActions(view, { job, summary, health, indexes }) {
  const may = (...all) => all.every((each) => health.May.includes(each));
  const mayRun = (...all) => may("act-as", ...all);
  const isTemplate = Boolean(job.ParameterizedJob) && !job.Dispatched;
  const isWork = !job.Periodic && !isTemplate;
  const running = inStage(summary.Summary, "Running");
  const failed = failedIndexes(indexes, summary);
  const place = (word) => placeOf("jobs", job.Namespace, job.ID, word);
  const offer = (words, action, kind) => button(words, () => confirm(view, action()), kind);
  return [
    !job.Stop && [
      isTemplate && mayRun("dispatch-job") && offer("Dispatch", () => dispatch(job)),
      summary.NextLaunch && mayRun("force-periodic-job") && offer("Launch now", () => launch(job)),
      job.Type === "batch" &&
        failed > 0 &&
        mayRun("submit-job", "mount") &&
        offer("Retry failed", () => retry(job, failed)),
      job.Type === "service" && isWork && mayRun("scale-job") && offer("Scale", () => scale(job)),
      running > 0 &&
        running <= MOST_RESTARTED &&
        may("alloc-lifecycle") &&
        offer("Restart", () => restart(job, running)),
    ],
    job.Stop && !job.ParentID && mayRun("register-job", "mount") && offer("Start", () => start(job)),
    !job.ParentID && (mayRun("plan-job") || mayRun("register-job")) && buttonLink("Edit", place("edit")),
    buttonLink("History", place("history")),
    may(job.Stop ? "purge-job" : "deregister-job") &&
      offer(job.Stop ? "Purge" : "Stop", () => stop(job, summary, may("purge-job")), "danger"),
  ];
}

function failedIndexes(indexes, { Condition }) {
  if (Condition === "succeeded") return 0;
  const failures = indexes ? [indexes.Letters.failed, indexes.Letters.retrying] : [];
  const letters = indexes ? indexes.Groups.flatMap((group) => [...group.Indexes]) : [];
  return letters.filter((each) => failures.includes(each)).length || Number(Condition === "failed");
}

function stop(job, { Summary }, mayPurge) {
  const purge = checkbox(job.Stop);
  const live = inStage(Summary, "Running") + inStage(Summary, "Starting");
  const stopping =
    job.Periodic || (job.ParameterizedJob && !job.Dispatched)
      ? "It launches nothing more. What it has launched runs on."
      : live
        ? `This stops its ${plural(live, "live allocation")}.`
        : "Nothing of it runs, and nothing more will.";
  const keeping = () =>
    purge.checked
      ? "The job and all its versions are deleted, which cannot be undone."
      : job.ParentID
        ? "It cannot be started again here."
        : "The job can be started again.";
  const verb = job.Stop ? "Purge" : "Stop";
  return {
    title: `${verb} ${nameOf(job)}?`,
    fields: !job.Stop && mayPurge && tick("Also purge it", purge),
    effect: () => (job.Stop ? keeping() : `${stopping} ${keeping()}`),
    verb,
    isDangerous: true,
    async run(signal) {
      await checkUnchanged(job, signal);
      await send("DELETE", `job/${segment(job.ID)}`, { namespace: job.Namespace, purge: purge.checked });
      if (purge.checked) location.hash = "#/jobs";
      return `${purge.checked ? "Purged" : "Stopped"} ${job.ID}.`;
    },
  };
}

const start = (job) => ({
  title: `Start ${nameOf(job)}?`,
  effect: () => `This runs it as it was when it was stopped, as version ${job.Version + 1}.`,
  verb: "Start",
  async run(signal) {
    const asked = { namespace: job.Namespace, version: String(job.Version) };
    const file = await get(`job/${segment(job.ID)}/submission`, asked, signal).catch(nullIfMissing);
    const { Source, Format, Variables, VariableFlags } = file ?? {};
    await sendTo(job, "", {
      Job: { ...job, Stop: false },
      Submission: file && { Source, Format, Variables, VariableFlags },
      EnforceIndex: true,
      JobModifyIndex: job.JobModifyIndex,
    });
    return `Started ${job.ID}.`;
  },
});

function scale(job) {
  const now = () => job.TaskGroups.find((each) => each.Name === group.value).Count;
  const group = choice(
    "Group",
    job.TaskGroups.map(({ Name }) => [Name, Name]),
  );
  const wanted = h("input", { type: "number", min: 0, required: true, value: now() });
  group.oninput = () => (wanted.value = now());

  function effect() {
    const change = wanted.valueAsNumber - now();
    if (!change) return `The group ${group.value} has a count of ${count(now())}.`;
    return (
      `The group ${group.value} goes from ${count(now())} to ${count(wanted.valueAsNumber)}. ` +
      `This ${change > 0 ? "starts" : "stops"} ${plural(Math.abs(change), "allocation")}.`
    );
  }

  return {
    title: `Scale ${nameOf(job)}?`,
    fields: [field("Group", group), field("Count", wanted)],
    effect,
    verb: "Scale",
    async run() {
      const asked = { Target: { Group: group.value }, Count: wanted.valueAsNumber };
      await sendTo(job, "/scale", { ...asked, JobModifyIndex: job.JobModifyIndex });
      return `Scaled ${group.value} to ${count(asked.Count)}.`;
    },
  };
}

const restart = (job, running) => ({
  title: `Restart ${nameOf(job)}?`,
  effect: () =>
    `This restarts the tasks of its ${plural(running, "running allocation")} in place, one allocation ` +
    "after another. It does not wait for any to be healthy, so the job may be down for a while.",
  verb: "Restart",
  isDangerous: true,
  async run(signal) {
    await checkUnchanged(job, signal);
    const asked = {
      namespace: job.Namespace,
      filter: 'ClientStatus == "running" and DesiredStatus == "run"',
    };
    const allocs = await get(`job/${segment(job.ID)}/allocations`, asked, signal);
    let done = 0;
    const progress = () => `Restarted ${count(done)} of ${plural(allocs.length, "allocation")}.`;
    for (const { ID, Name } of allocs) {
      if (signal.aborted) break;
      await send("PUT", `client/allocation/${ID}/restart`, {}, {}).catch((error) => {
        throw new ApiError(error.status, `${progress()} ${Name}: ${describe(error)}`);
      });
      done += 1;
    }
    return progress();
  },
});

const retry = (job, failed) => ({
  title: `Retry ${nameOf(job)}?`,
  effect: () =>
    `This runs ${plural(failed, "failed index", "failed indexes")} again, and any that did not finish. ` +
    "What has succeeded does not run again.",
  verb: "Retry",
  async run(signal) {
    await checkUnchanged(job, signal);
    await sendTo(job, "/retry", { Failed: true });
    return `Retrying ${job.ID}.`;
  },
});

export function revertButton(view, current, { Version, Stop }) {
  const fate = Stop
    ? "That stops the job."
    : current.Stop
      ? "That starts the job again."
      : "Allocations that differ from it are updated.";
  return button(`Revert to version ${Version}`, () =>
    confirm(view, {
      title: `Revert ${nameOf(current)}?`,
      effect: () =>
        `This puts a copy of version ${Version} in place of version ${current.Version}, as version ` +
        `${current.Version + 1}. ${fate}`,
      verb: "Revert",
      isDangerous: true,
      async run(signal) {
        await checkUnchanged(current, signal); // one that was purged and made anew may have the same version
        await sendTo(current, "/revert", { JobVersion: Version, EnforcePriorVersion: current.Version });
        return `Reverted ${current.ID} to version ${Version}.`;
      },
    }),
  );
}
