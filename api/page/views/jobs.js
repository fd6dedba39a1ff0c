import { get, query } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { jobLink } from "../links.js";
import { problem } from "../live.js";
import { jobStatus, mayBeFailing, stages } from "../parts/job-summary.js";
import { list } from "../parts/list.js";
import { badge, heading, quiet, table } from "../parts/widgets.js";

const PER_PAGE = 50;
const MOST_QUERY = 6_000; // characters, since a server refuses a long address

const keyOf = (job) => `${job.Namespace}/${job.ID}`;

export function jobsView(view) {
  if (!view.access.Jobs) return [heading("Jobs"), problem({ status: 403 })];
  const { controls, element } = list(view, {
    noun: "jobs",
    path: "jobs",
    ask: (filters) => ({ namespace: "*", per_page: PER_PAGE, filter: expression(filters) }),
    onRows: markFailing,
    topics: ["Job", "Allocation", "Evaluation"],
    statuses: ["running", "pending", "dead", "queued"],
    hint: "Search by name or namespace",
    nothing: ["No jobs yet. Start one with ", h("code", null, "corral job run FILE"), "."],
    draw: (rows) => table("Jobs", rows, {
      Name: (job) => [jobLink(job.Namespace, job.ID), job.Name !== job.ID && quiet(" ", job.Name)],
      Namespace: (job) => job.Namespace,
      Status: (job) => badge(jobStatus(job, job.JobSummary, job.isFailing)),
      Type: (job) => (job.Periodic ? "periodic" : job.ParameterizedJob ? "parameterized" : job.Type),
      Allocations: (job) => stages(job.JobSummary),
      "#Priority": (job) => job.Priority,
      Submitted: (job) => quiet(ago(job.SubmitTime)),
    }, keyOf),
  });
  return [h("div", { class: "apart" }, heading("Jobs"), controls), h("div", { class: "card" }, element)];
}

async function markFailing(jobs, signal) {
  const left = jobs.filter(mayBeFailing);
  while (left.length) {
    let length = 0;
    const tooMany = left.findIndex((job) => (length += query({ job: keyOf(job) }).length) > MOST_QUERY);
    const some = left.splice(0, tooMany < 0 ? left.length : Math.max(1, tooMany));
    const failing = await get("ui/failing", { job: some.map(keyOf) }, signal);
    for (const job of some) job.isFailing = failing.includes(keyOf(job));
  }
}

function expression({ search, status }) {
  // Each sign is written as its code, so that none means anything to the filter or to the pattern.
  const literal = search.replace(/[^\p{L}\p{N}]/gu, (sign) => `\\x{${sign.codePointAt(0).toString(16)}}`);
  const named = ["ID", "Name", "Namespace"]
    .map((field) => `${field} matches \`(?i)${literal}\``).join(" or ");
  const staged = status === "queued"
    ? "any JobSummary.Summary as _, group { group.Queued != 0 }"
    : `Status == ${JSON.stringify(status)}`;
  return [search && named, status && staged].filter(Boolean).map((each) => `(${each})`).join(" and ");
}
