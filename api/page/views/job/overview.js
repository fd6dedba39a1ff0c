import { deploymentActions } from "../../actions/deployment.js";
import { jobActions } from "../../actions/job.js";
import { get } from "../../api.js";
import { h, patch } from "../../dom.js";
import { ago, count } from "../../format.js";
import { jobLink, placeOf, segment } from "../../links.js";
import { live } from "../../live.js";
import { allocationsCard } from "../../parts/allocations.js";
import { deploymentCard } from "../../parts/deployment.js";
import { explanationCard } from "../../parts/explanation.js";
import { failuresCard } from "../../parts/failures.js";
import { indexesCard } from "../../parts/indexes.js";
import { jobLogsCard } from "../../parts/job-logs.js";
import { STAGES, inStage } from "../../parts/job-summary.js";
import { launchesCard, scheduleCard } from "../../parts/launches.js";
import {
  alarm,
  andMore,
  badge,
  card,
  facts,
  heading,
  notice,
  pairs,
  table,
  toneOf,
} from "../../parts/widgets.js";

const TOPICS = ["Job", "Allocation", "Evaluation", "Deployment", "Node"];
const MOST_GROUPS = 50;
// An explanation tries the job on every node, so it is asked for less often than the counts.
const EXPLAIN_REST_MS = 5_000;

const isParent = (job) => Boolean(job.Periodic || (job.ParameterizedJob && !job.Dispatched));
const hasIndexes = (job) =>
  job.Type === "batch" && !isParent(job) && job.TaskGroups.some((group) => group.Count > 1);

export function jobView(view, namespace, id) {
  const path = `job/${segment(id)}`;
  const below = h("div", { class: "stack" }); // what keeps a state of its own, and so is not drawn again
  let parts;

  async function load(signal) {
    const read = (part) => get(part, { namespace }, signal);
    const [job, summary, deployment, health] = await Promise.all(
      [path, `${path}/summary`, `${path}/deployment`, `ui/${path}/health`].map(read),
    );
    return {
      job,
      summary,
      deployment,
      health,
      indexes: hasIndexes(job) && (await read(`ui/${path}/indexes`)),
    };
  }

  function dropParts() {
    parts?.ending.abort();
    parts = null;
    below.replaceChildren();
  }

  function draw(data) {
    const { job, summary, health } = data;
    if (parts?.createIndex !== job.CreateIndex) {
      dropParts();
      const ending = new AbortController();
      const own = { ...view, signal: AbortSignal.any([view.signal, ending.signal]) };
      parts = { ending, createIndex: job.CreateIndex, ...(isParent(job) ? ofParent : ofWork)(own, job) };
      below.append(...parts.elements);
    }
    parts.update(data);
    const isFailing = health.Failing.length > 0 && ["failing", "failed"].includes(summary.Condition);
    return [
      heading(id, {
        above: ["Job in ", namespace],
        beside: badge(summary.Condition),
        actions: jobActions(view, data),
      }),
      reasonNotice(summary),
      summary.Rollback && rollbackNotice(job, summary.Rollback),
      h("div", { class: "card", "data-key": "facts" }, about(job)),
      job.NeedsNewVersion?.length > 0 && newVersionCard(job.NeedsNewVersion),
      data.indexes && indexesCard(data.indexes, parts.showIndex),
      isFailing && failuresCard(health),
    ];
  }

  return [live(view, { topics: TOPICS, load, draw, onGone: dropParts }).element, below];
}

/** The parts of a job that only launches others. */
function ofParent(view, first) {
  const top = h("div", { class: "stack" });
  return {
    elements: [top, launchesCard(view, first)],
    update: ({ job, summary }) =>
      patch(top, job.Periodic && scheduleCard(job, summary), pairs("Meta", job.Meta)),
  };
}

/** The parts of a job that has allocations. */
function ofWork(view, first) {
  const [path, namespace] = [`job/${segment(first.ID)}`, first.Namespace];
  let waitingVersion = null;
  const explanation = live(view, {
    topics: TOPICS,
    leastRestMs: EXPLAIN_REST_MS,
    load: async (signal) => waitingVersion !== null && get(`${path}/explain`, { namespace }, signal),
    draw: (answer) => answer && explanationCard(answer, view.access),
  });
  const progress = h("div", { class: "stack" });
  const logs = jobLogsCard(view);
  const allocations = allocationsCard(view, `ui/${path}/allocations`, first, logs.offer);

  function showIndex(group, index) {
    allocations.show({ search: `.${group}[${index}]`, all: "true" });
    allocations.element.scrollIntoView();
  }

  function update({ job, summary, deployment, health, indexes }) {
    const waiting = !job.Stop && inStage(summary.Summary, "Queued") ? job.Version : null;
    if (waiting !== waitingVersion) {
      waitingVersion = waiting;
      explanation.reload();
    }
    logs.advise(health);
    // One that has gone well says nothing of how the job is now. The history has it.
    const isOfNote =
      deployment?.JobVersion === job.Version && !["successful", "cancelled"].includes(deployment.Status);
    patch(
      progress,
      !indexes &&
        h(
          "div",
          { class: "columns" },
          groupsCard(job, summary),
          isOfNote && deploymentCard(deployment, deploymentActions(view, job, deployment, health.May)),
        ),
      pairs("Meta", job.Meta),
    );
  }

  return { elements: [explanation.element, progress, logs.element, allocations.element], update, showIndex };
}

/** A rollback has a notice of its own, which stays whatever the condition. */
const reasonNotice = ({ Condition, Reason }) =>
  Reason !== "" &&
  !["rolled-back", "deploying"].includes(Condition) &&
  notice(toneOf(Condition), "reason", Reason);

const rollbackNotice = (job, { FromVersion, ToVersion, Cause }) =>
  notice(
    "warn",
    "rollback",
    h("strong", null, `Version ${FromVersion} failed, and was rolled back to version ${ToVersion}.`),
    ` ${Cause} `,
    h("a", { href: placeOf("jobs", job.Namespace, job.ID, "history") }, "See what it changed"),
  );

const about = (job) =>
  facts({
    Name: job.Name !== job.ID && job.Name,
    Type: job.Gang ? `${job.Type}, gang` : job.Type,
    Version: job.Version,
    Priority: job.Priority,
    Datacenters: job.Datacenters?.join(", "),
    "Node pool": job.NodePool,
    Submitted: [ago(job.SubmitTime), job.Submitter && ` by ${job.Submitter}`],
    Parent: job.ParentID && jobLink(job.Namespace, job.ParentID),
  });

const newVersionCard = (reasons) =>
  alarm(
    "Needs a new version",
    "This version does not run as written, and would be refused if it were submitted.",
    h(
      "ul",
      null,
      reasons.map((reason) => h("li", { class: "cause" }, reason)),
    ),
  );

function groupsCard({ TaskGroups }, { Summary }) {
  const inGroup = (stage) => (group) => {
    const amount = Summary[group.Name]?.[stage];
    return amount ? count(amount) : h("span", { class: "quiet zero" }, 0);
  };
  const stages = STAGES.filter((stage) => !["Lost", "Unknown"].includes(stage) || inStage(Summary, stage));
  return card(
    "Groups",
    table("Groups", TaskGroups.slice(0, MOST_GROUPS), {
      Group: (group) => group.Name,
      "#Count": (group) => count(group.Count),
      ...Object.fromEntries(stages.map((stage) => [`#${stage}`, inGroup(stage)])),
    }),
    andMore(TaskGroups.length - MOST_GROUPS),
  );
}
