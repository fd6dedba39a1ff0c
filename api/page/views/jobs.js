import { h } from "../dom.js";
import { ago } from "../format.js";
import { jobLink } from "../links.js";
import { problem } from "../live.js";
import { JOB_CONDITIONS, activity } from "../parts/job-summary.js";
import { list } from "../parts/list.js";
import { badge, buttonLink, heading, quiet, table } from "../parts/widgets.js";

export function jobsView(view) {
  if (!view.access.Jobs) return [heading("Jobs"), problem({ status: 403 })];
  const { controls, element } = list(view, {
    noun: "jobs",
    path: "ui/jobs",
    ask: (filters) => ({ ...filters, namespace: "*" }),
    topics: ["Job", "Allocation", "Evaluation", "Deployment"],
    statuses: JOB_CONDITIONS,
    hint: "Search by name or namespace",
    allMeans: "With launches",
    nothing: ["No jobs yet. Start one with ", h("code", null, "corral job run FILE"), "."],
    draw: (rows) =>
      table(
        "Jobs",
        rows,
        {
          Name: (job) => [jobLink(job.Namespace, job.ID), job.Name !== job.ID && quiet(" ", job.Name)],
          Namespace: (job) => job.Namespace,
          Status: (job) => h("span", { title: job.Reason || null }, badge(job.Condition)),
          Type: (job) => job.Type,
          Activity: activity,
          "#Priority": (job) => job.Priority,
          Submitted: (job) => quiet(ago(job.SubmitTime)),
        },
        (job) => `${job.Namespace}/${job.ID}`,
      ),
  });
  return [
    heading("Jobs", { actions: view.access.SubmitsJobs && buttonLink("Run a job", "#/run") }),
    h("div", { class: "card" }, controls, element),
  ];
}
