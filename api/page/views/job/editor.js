// Edits a job's file, shows its plan, and runs just what was planned.

import { confirm } from "../../actions/confirm.js";
import { nameOf, sendTo } from "../../actions/job-requests.js";
import { ApiError, describe, get, nullIfMissing, send } from "../../api.js";
import { h, patch } from "../../dom.js";
import { draftHere, restoredNotice } from "../../drafts.js";
import { jobLink, placeOf, segment } from "../../links.js";
import { once } from "../../live.js";
import { field, textArea } from "../../parts/fields.js";
import { planCard, planInWords } from "../../parts/plan.js";
import { button, card, choice, heading, notice, quiet } from "../../parts/widgets.js";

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

export const newJobView = (view) => [heading("Run a job"), editorPart(view, async () => ({}))];

export function editView(view, namespace, id) {
  async function read(may, signal) {
    const path = `job/${segment(id)}`;
    const job = await get(path, { namespace }, signal);
    const asked = { namespace, version: String(job.Version) };
    const file = await get(`${path}/submission`, asked, signal).catch(nullIfMissing);
    const isUsable = file && (file.Format === "json" || may.includes("parse-job"));
    return isUsable
      ? { job, source: file.Source, variables: variablesOf(file) }
      : { job, source: asJson(job) };
  }

  return [
    heading(`Edit ${id}`, { above: ["Job ", jobLink(namespace, id), " in ", namespace] }),
    editorPart(view, read, namespace),
  ];
}

/** `read` gives what to open, unless there is a draft. Only a job that is edited has a `namespace`. */
function editorPart(view, read, namespace) {
  const draft = draftHere();

  async function load(signal) {
    const rights = new Map(Object.entries(await get("ui/access/submit", {}, signal)));
    if (namespace ? !rights.has(namespace) : !rights.size) throw new ApiError(403, "");
    const opened = await read(rights.get(namespace), signal).catch((error) => {
      if (error.status !== 404 || !draft.get()) throw error;
    });
    return [rights, draft.get() ?? opened];
  }

  const { element, reload } = once(view, {
    load,
    draw: ([rights, opened]) => [restoredNotice(draft, reload), editor(view, draft, rights, opened)],
  });
  return element;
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

/** `rights` has the capabilities by namespace. `job` is the one that is edited, if it is not a new one. */
function editor(view, draft, rights, { job: opened, chosen = "default", source = "", variables = "" }) {
  const text = textArea(source, 22, {
    required: true,
    wrap: "off",
    placeholder: "A job file, in HCL or JSON",
  });
  const values = textArea(variables, 3, { wrap: "off", placeholder: 'name = "value"' });
  const namespace = choice(
    "Namespace",
    (opened ? [opened.Namespace] : [...rights.keys()]).map((each) => [each, each]),
    chosen,
  );
  const may = (name, capability) => rights.get(name)?.includes(capability);
  const nextStep = () => (may(namespace.value, "plan-job") ? "Plan" : "Go on");
  const submit = h("button", { class: "primary" }, nextStep());
  const outcome = h("div", { class: "stack", "aria-live": "polite" });
  let edits = 0;

  function oninput() {
    edits += 1;
    draft.keep({ job: opened, chosen: namespace.value, source: text.value, variables: values.value });
    submit.textContent = nextStep();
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
    if (file.Format === "hcl2" && !may(namespace.value, "parse-job")) {
      throw new ApiError(403, "Without parse-job, your token allows only a job file in JSON.");
    }
    const read = await parsed(file, namespace.value);
    const job = { ...read, Namespace: opened?.Namespace || read.Namespace || namespace.value };
    const isOpened = opened?.ID === job.ID;
    const run = (index, effect) =>
      may(job.Namespace, "register-job")
        ? button("Run", () => confirm(view, running(job, file, index, effect, draft)), "primary")
        : quiet("Your token does not allow running it.");
    const remarks = [
      read.Namespace &&
        read.Namespace !== job.Namespace &&
        notice(
          "warn",
          "namespace",
          `The file names the namespace ${read.Namespace}, but this edits the job in ${job.Namespace}.`,
        ),
      opened &&
        !isOpened &&
        notice("warn", "id", `The file is of another job, ${job.ID}. ${opened.ID} stays as it is.`),
    ];
    if (!may(job.Namespace, "plan-job") && may(job.Namespace, "register-job")) {
      const effect =
        `This makes ${isOpened ? `a new version of ${job.ID}, if it differs` : "a new job"}. ` +
        "Your token does not allow a plan, so what that starts and stops is not known.";
      const action = run(isOpened ? opened.JobModifyIndex : 0, effect);
      return [
        remarks,
        card("No plan", h("p", { class: "reason" }, effect), h("div", { class: "controls" }, action)),
      ];
    }
    const answer = await sendTo(job, "/plan", { Job: job, Diff: true });
    const isOvertaken = isOpened && opened.JobModifyIndex !== answer.JobModifyIndex;
    return [
      remarks,
      isOvertaken &&
        notice(
          "warn",
          "overtaken",
          "The job has changed since you opened it here. To run this undoes that change, as the plan shows.",
        ),
      planCard(job, answer, run(answer.JobModifyIndex, planInWords(job, answer))),
    ];
  }

  const form = h(
    "form",
    { class: "card", onsubmit, oninput },
    !opened && field("Namespace, unless the file names one", namespace),
    field("Job file", text),
    field("Values of its variables", values),
    h("div", { class: "controls" }, submit),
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
  refuseRepeatedKeys(Source);
  const job = read?.Job ?? read;
  if (typeof job?.ID !== "string" || !job.ID) throw new ApiError(400, 'The job needs an "ID".');
  return job;
}

/** Checks valid JSON. `JSON.parse` keeps the last of two like keys, and would drop an edit in silence. */
function refuseRepeatedKeys(source) {
  const open = [];
  for (const { 0: token, 1: text, 2: colon, index } of source.matchAll(/("(?:[^"\\]|\\.)*")(\s*:)?|[{}]/g)) {
    if (token === "{") open.push(new Set());
    else if (token === "}") open.pop();
    else if (colon && open.at(-1).has(text)) {
      const line = source.slice(0, index).split("\n").length;
      throw new ApiError(400, `The key ${text} is given again on line ${line}. Keep one.`);
    } else if (colon) open.at(-1).add(text);
  }
}

/** It is refused unless the job still has this index, which is 0 for one that is not there. */
const running = (job, Submission, JobModifyIndex, effect, draft) => ({
  title: `Run ${nameOf(job)}?`,
  effect: () => effect,
  verb: "Run",
  async run() {
    await sendTo(job, "", { Job: job, Submission, EnforceIndex: true, JobModifyIndex });
    draft.drop();
    location.hash = placeOf("jobs", job.Namespace, job.ID);
    return `Submitted ${job.ID}.`;
  },
});
