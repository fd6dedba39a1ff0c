// The end of a task's output, followed as it grows.

import { describe, open, textOf } from "../api.js";
import { h } from "../dom.js";
import { segment } from "../links.js";
import { sleep, visible } from "../time.js";
import { choice } from "./widgets.js";

const TAIL = { origin: "end", offset: 50_000, follow: true, plain: true };
const MOST_CHARACTERS = 200_000;
const DRAW_MS = 100;
const RETRY_MS = 5_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function logsCard(view, allocId, tasks) {
  const output = h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Log output" });
  const status = h("p", { class: "quiet", role: "status" });
  const asked = { ...TAIL, task: tasks[0], type: "stdout" };
  let reading;

  async function follow() {
    reading?.abort();
    reading = new AbortController();
    const signal = AbortSignal.any([view.signal, reading.signal]);
    await visible();
    while (!signal.aborted) {
      try {
        const response = await open(`client/fs/logs/${segment(allocId)}`, asked, signal);
        status.textContent = "Following.";
        await show(response, output, signal);
        if (!signal.aborted) status.textContent = "The task has ended.";
        return;
      } catch (error) {
        if (signal.aborted) return;
        status.textContent =
          error.status === 403 ? "Your token does not allow reading logs." : describe(error);
        if (error.status < 500) return;
        await sleep(RETRY_MS, signal);
      }
    }
  }

  const choose = (name) => ({ target }) => {
    asked[name] = target.value;
    output.textContent = "";
    follow();
  };
  // A hidden tab gives its connection back.
  document.addEventListener("visibilitychange", follow, { signal: view.signal });
  follow();
  return h("section", { class: "card", "aria-label": "Logs" },
    h("div", { class: "apart" }, h("h2", null, "Logs"), h("div", { class: "controls" },
      choice("Task", tasks.map((each) => [each, each]), asked.task, choose("task")),
      choice("Stream", [["stdout", "stdout"], ["stderr", "stderr"]], asked.type, choose("type")))),
    output,
    status);
}

async function show(response, output, signal) {
  const text = new Text();
  output.replaceChildren(text);
  let fresh = "";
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
    fresh = (fresh + piece).slice(-MOST_CHARACTERS);
    timer ??= setTimeout(draw, DRAW_MS);
  }
}
