// The end of a task's output, followed as it grows.

import { describe, open, textOf } from "../api.js";
import { h } from "../dom.js";
import { segment } from "../links.js";
import { sleep, visible } from "../time.js";
import { choice, offer } from "./widgets.js";

const TAIL = { origin: "end", offset: 50_000, follow: true, plain: true };
const MOST_CHARACTERS = 200_000;
const DRAW_MS = 100;
const RETRY_MS = 5_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

const NOT_ALLOWED = "Your token does not allow reading logs.";
const NO_LOGS = {
  unstarted: "No logs: this allocation has not started.",
  simulated: "No logs: this allocation is on a simulated node, where nothing really runs.",
  down: "No logs: this allocation's node is down or gone.",
  unreachable: "No logs: this allocation's node has no HTTP address to read them from.",
};

export const mayReadLogs = (may) => may.includes("read-logs") || may.includes("read-fs");

/** Gives nothing if the allocation's logs can be read. */
export function whyNoLogs(row, may) {
  if (!mayReadLogs(may)) return NOT_ALLOWED;
  return row ? NO_LOGS[row.NoLogs] : "No logs: this job has no allocations.";
}

/** Gives the element, `watch`, which follows an allocation, and `explain`, which says why there is no log. */
export function logsCard(view, moreControls) {
  const output = h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Log output" });
  const status = h("p", { class: "quiet", role: "status" });
  const chosen = {}; // by the reader, and kept from one allocation to the next
  const choose =
    (name) =>
    ({ target }) => {
      asked[name] = chosen[name] = target.value;
      restart();
    };
  const taskChoice = choice("Task", [], null, choose("task"));
  const typeChoice = choice(
    "Stream",
    [
      ["stdout", "stdout"],
      ["stderr", "stderr"],
    ],
    null,
    choose("type"),
  );
  let path, asked, reading;

  async function follow() {
    reading?.abort();
    if (!path) return;
    reading = new AbortController();
    const signal = AbortSignal.any([view.signal, reading.signal]);
    await visible();
    while (!signal.aborted) {
      try {
        typeChoice.value = asked.type ??= await tellingStream(path, asked.task, signal);
        const response = await open(path, { ...TAIL, ...asked }, signal);
        status.textContent = `Following. Nothing on ${asked.type} yet.`;
        const hasText = await show(response, output, signal, () => (status.textContent = "Following."));
        if (signal.aborted) return;
        status.textContent = `The task has ended.${hasText ? "" : ` It wrote nothing to ${asked.type}.`}`;
        return;
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === 403) return explain(NOT_ALLOWED);
        status.textContent = describe(error);
        if (error.status < 500) return;
        await sleep(RETRY_MS, signal);
      }
    }
  }

  function restart() {
    output.textContent = "";
    status.textContent = "Loading…";
    follow();
  }

  function watch(allocId, tasks, failingTask) {
    path = `client/fs/logs/${segment(allocId)}`;
    asked = {
      task: [chosen.task, failingTask, tasks[0]].find((each) => tasks.includes(each)),
      type: chosen.type ?? (failingTask ? null : "stdout"),
    };
    offer(
      taskChoice,
      tasks.map((each) => [each, each]),
      asked.task,
    );
    typeChoice.value = asked.type ?? "stderr";
    output.hidden = taskChoice.hidden = typeChoice.hidden = false;
    restart();
  }

  function explain(words) {
    path = null;
    reading?.abort();
    output.textContent = "";
    output.hidden = taskChoice.hidden = typeChoice.hidden = true;
    status.textContent = words;
  }

  // A hidden tab gives its connection back.
  document.addEventListener("visibilitychange", follow, { signal: view.signal });
  const element = h(
    "section",
    { class: "card", "aria-label": "Logs" },
    h(
      "div",
      { class: "apart" },
      h("h2", null, "Logs"),
      h("div", { class: "controls" }, moreControls, taskChoice, typeChoice),
    ),
    output,
    status,
  );
  return { element, output, watch, explain };
}

/** A task that fails usually says why on stderr, if it writes there at all. */
async function tellingStream(path, task, signal) {
  const lastByte = await open(path, { task, type: "stderr", origin: "end", offset: 1, plain: true }, signal);
  return (await lastByte.text()) ? "stderr" : "stdout";
}

/** Resolves when the log ends, to whether there was anything in it. */
async function show(response, output, signal, onFirstText) {
  const text = new Text();
  output.replaceChildren(text);
  let fresh = "";
  let hasText = false;
  let timer;

  function draw() {
    timer = null;
    if (signal.aborted) return;
    const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
    text.appendData(fresh.replace(TERMINAL_CODES, ""));
    text.deleteData(0, Math.max(0, text.length - MOST_CHARACTERS));
    fresh = "";
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  }

  for await (const piece of textOf(response)) {
    if (!hasText) onFirstText();
    hasText = true;
    fresh = (fresh + piece).slice(-MOST_CHARACTERS);
    timer ??= setTimeout(draw, DRAW_MS);
  }
  return hasText;
}
