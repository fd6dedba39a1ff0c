import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, count } from "../format.js";
import { jobLink, segment } from "../links.js";
import { live } from "../live.js";
import { allocationsCard } from "../parts/allocations.js";
import { deploymentCard } from "../parts/deployment.js";
import { explanationCard } from "../parts/explanation.js";
import { STAGES, inStage, jobStatus } from "../parts/job-summary.js";
import { badge, card, empty, facts, heading, pairs, quiet, table } from "../parts/widgets.js";

const MOST_GROUPS = 50;
// An explanation tries the job on every node, so it is asked for less often than the counts.
const EXPLAIN_MS = 5_000;

export function jobView(view, namespace, id) {
  const path = `job/${segment(id)}`;
  const allocations = allocationsCard(view, `ui/${path}/allocations`, namespace);
  let job, explanation, explainedAt;

  async function load(signal) {
    const read = (part) => get(path + part, { namespace }, signal);
    const failed = (error) => {
      allocations.hidden = error.status === 403 || error.status === 404;
      throw error;
    };
    const [current, summary, deployment] = await Promise.all(["", "/summary", "/deployment"].map(read)).catch(failed);
    const isOld = !explanation || job.Version !== current.Version || performance.now() > explainedAt + EXPLAIN_MS;
    allocations.hidden = false;
    job = current;
    if (job.Stop || !inStage(summary, "Queued")) explanation = null;
    else if (isOld) [explanation, explainedAt] = [await read("/explain"), performance.now()];
    return { summary, deployment };
  }

  const draw = ({ summary, deployment }) => [
    heading(id, { above: ["Job in ", namespace], beside: badge(jobStatus(job, summary)) }),
    h("div", { class: "card", "data-key": "facts" }, about(job)),
    explanation && explanationCard(explanation, view.access),
    h("div", { class: "columns", "data-key": "progress" },
      groupsCard(job, summary),
      deployment && deploymentCard(deployment)),
    pairs("Meta", job.Meta),
  ];

  return [live(view, { topics: ["Job", "Allocation", "Evaluation", "Deployment", "Node"], load, draw }).element, allocations];
}

const about = (job) =>
  facts({
    Name: job.Name !== job.ID && job.Name,
    Type: job.Gang ? `${job.Type}, gang` : job.Type,
    Version: job.Version,
    Priority: job.Priority,
    Datacenters: job.Datacenters?.join(", "),
    "Node pool": job.NodePool,
    Submitted: ago(job.SubmitTime),
    Parent: job.ParentID && jobLink(job.Namespace, job.ParentID),
    Children: (job.Periodic || job.ParameterizedJob) && !job.ParentID &&
      h("a", { href: `#/jobs?search=${segment(`${job.ID}/`)}` }, "List them"),
    Outcome: job.StatusDescription,
  });

function groupsCard({ TaskGroups }, { Summary }) {
  const inGroup = (stage) => (group) => {
    const amount = Summary[group.Name]?.[stage];
    return amount ? count(amount) : quiet(0);
  };
  return card("Groups",
    table("Groups", TaskGroups.slice(0, MOST_GROUPS), {
      Group: (group) => group.Name,
      "#Count": (group) => count(group.Count),
      ...Object.fromEntries(STAGES.map((stage) => [`#${stage}`, inGroup(stage)])),
    }),
    TaskGroups.length > MOST_GROUPS && empty(`And ${count(TaskGroups.length - MOST_GROUPS)} more.`));
}
