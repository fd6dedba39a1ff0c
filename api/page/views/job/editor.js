// Edits a job's file, shows its plan, and runs just what was planned.

import { confirm } from "../../actions/confirm.js";
import { nameOf, sendTo } from "../../actions/job-requests.js";
import { ApiError, describe, get, nullIfMissing, send } from "../../api.js";
import { h, patch } from "../../dom.js";
import { jobLink, placeOf, segment } from "../../links.js";
import { once, problem } from "../../live.js";
import { field, textArea } from "../../parts/fields.js";
import { planCard, planInWords } from "../../parts/plan.js";
import { button, choice, heading, notice } from "../../parts/widgets.js";

// What the servers add to a job, and nobody edits.
const STAMPS = [
  "Status",
  "StatusDescription",
  "Outcome",
  "Awaited",
  "Stable",
  "Version",
  "VersionTag",
  "Rollback",
  "SubmitTime",
  "Submitter",
  "CreateIndex",
  "ModifyIndex",
  "JobModifyIndex",
  "NomadTokenID",
  "NeedsNewVersion",
];

export function newJobView(view) {
  if (!view.access.SubmitsJobs) return [heading("Run a job"), problem({ status: 403 })];
  const { element } = once(view, {
    load: (signal) => get("ui/access/submit", {}, signal),
    draw: (namespaces) => editor(view, { namespaces }),
  });
  return [heading("Run a job"), element];
}

export function editView(view, namespace, id) {
  async function load(signal) {
    const path = `job/${segment(id)}`;
    const job = await get(path, { namespace }, signal);
    const asked = { namespace, version: String(job.Version) };
    const file = await get(`${path}/submission`, asked, signal).catch(nullIfMissing);
    return { job, source: file?.Source ?? asJson(job), variables: file ? variablesOf(file) : "" };
  }

  return [
    heading(`Edit ${id}`, { above: ["Job ", jobLink(namespace, id), " in ", namespace] }),
    view.access.SubmitsJobs
      ? once(view, { load, draw: (opened) => editor(view, opened) }).element
      : problem({ status: 403 }),
  ];
}

function asJson(job) {
  const own = Object.fromEntries(Object.entries(job).filter(([name]) => !STAMPS.includes(name)));
  return JSON.stringify({ Job: own }, (_, value) => value ?? undefined, 2);
}

/** Writes the values of `-var` as a file of variables would have them. */
function variablesOf({ Variables, VariableFlags }) {
  const literal = (value) =>
    /^[[{]/.test(value) ? value : JSON.stringify(value).replace(/([$%])\{/g, "$1$1{");
  const flags = Object.entries(VariableFlags ?? {}).map(([name, value]) => `${name} = ${literal(value)}`);
  return [Variables, ...flags].filter(Boolean).join("\n");
}

/** `job` is the one that is edited. For a new one there are `namespaces` to choose from. */
function editor(view, { job: opened, namespaces = [opened.Namespace], source = "", variables = "" }) {
  const text = textArea(source, 22, {
    required: true,
    wrap: "off",
    placeholder: "A job file, in HCL or JSON",
  });
  const values = textArea(variables, 3, { wrap: "off", placeholder: 'name = "value"' });
  const namespace = choice(
    "Namespace",
    namespaces.map((each) => [each, each]),
    "default",
  );
  const outcome = h("div", { class: "stack", "aria-live": "polite" });
  let edits = 0;

  function oninput() {
    edits += 1;
    form.dataset.unsaved = "";
    patch(outcome); // a plan is of the text as it was
  }

  async function onsubmit(event) {
    event.preventDefault();
    const planned = edits;
    patch(outcome, h("p", { class: "quiet" }, "Planning…"));
    const shown = await plan().catch((error) => notice("bad lines", "fault", describe(error)));
    if (planned !== edits) return;
    patch(outcome, shown);
    outcome.scrollIntoView({ block: "nearest" });
  }

  async function plan() {
    const file = { Source: text.value, Format: text.value.trimStart().startsWith("{") ? "json" : "hcl2" };
    if (file.Format === "hcl2") file.Variables = values.value;
    const read = await parsed(file, namespace.value);
    const job = { ...read, Namespace: opened?.Namespace || read.Namespace || namespace.value };
    const answer = await sendTo(job, "/plan", { Job: job, Diff: true });
    const isOvertaken = opened?.ID === job.ID && opened.JobModifyIndex !== answer.JobModifyIndex;
    return [
      isOvertaken &&
        notice(
          "warn",
          "overtaken",
          "The job has changed since you opened it here. To run this undoes that change, as the plan shows.",
        ),
      planCard(
        job,
        answer,
        button("Run", () => confirm(view, running(job, file, answer)), "primary"),
      ),
    ];
  }

  const form = h(
    "form",
    { class: "card", onsubmit, oninput },
    !opened && field("Namespace, unless the file names one", namespace),
    field("Job file", text),
    field("Values of its variables", values),
    h("div", { class: "controls" }, h("button", { class: "primary" }, "Plan")),
  );
  return [form, outcome];
}

async function parsed({ Source, Format, Variables }, namespace) {
  if (Format === "hcl2") return send("PUT", "jobs/parse", { namespace }, { JobHCL: Source, Variables });
  let read;
  try {
    read = JSON.parse(Source);
  } catch (error) {
    throw new ApiError(400, `The file is not valid JSON: ${error.message}`);
  }
  const job = read.Job ?? read;
  if (typeof job.ID !== "string" || !job.ID) throw new ApiError(400, 'The job needs an "ID".');
  return job;
}

const running = (job, Submission, plan) => ({
  title: `Run ${nameOf(job)}?`,
  effect: () => planInWords(job, plan),
  verb: "Run",
  async run() {
    // It is refused if somebody else has changed the job since the plan.
    await sendTo(job, "", { Job: job, Submission, EnforceIndex: true, JobModifyIndex: plan.JobModifyIndex });
    location.hash = placeOf("jobs", job.Namespace, job.ID);
    return `Submitted ${job.ID}.`;
  },
});
