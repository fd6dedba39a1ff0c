// Charts of each task's CPU and memory. Nodes keep no history, so they begin when the view is opened.

import { describe, get } from "../api.js";
import { h, patch } from "../dom.js";
import { megabytes, megahertz } from "../format.js";
import { segment } from "../links.js";
import { sleep, visible } from "../time.js";
import { quiet } from "./widgets.js";

const EVERY_MS = 2_000;
const LEAST_SPAN_MS = 30_000;
const MOST_SPAN_MS = 300_000;
const MEASURES = [
  ["CPU", (use) => use.CpuStats.TotalTicks, (held) => held.Cpu.CpuShares, megahertz],
  ["Memory", (use) => use.MemoryStats.Usage / 2 ** 20, (held) => held.Memory.MemoryMB, megabytes],
];

/** Gives the element, and `follow`, which takes what each task has reserved, or null if nothing runs. */
export function useCard(view, allocId) {
  const charts = h("div", { class: "charts" });
  const status = h("p", { class: "quiet" });
  const element = h(
    "section",
    { class: "card", "aria-label": "Use", hidden: true },
    h("h2", null, "Use"),
    charts,
    status,
  );
  let [reserved, reading, samples] = [null, null, []];

  async function sample(signal) {
    while (!signal.aborted) {
      try {
        const { Tasks } = await get(`client/allocation/${segment(allocId)}/stats`, {}, signal);
        const ms = performance.now();
        samples = [...samples.filter((each) => ms - each.ms < MOST_SPAN_MS), { ms, tasks: Tasks }];
        patch(
          charts,
          Object.keys(Tasks).map((task) =>
            MEASURES.map((measure) => chart(task, reserved[task], samples, measure)),
          ),
        );
        status.textContent =
          "Since this view was opened, for up to five minutes. The dashed line is what is reserved.";
      } catch (error) {
        if (!signal.aborted) status.textContent = describe(error);
      }
      await sleep(EVERY_MS, signal);
      await visible();
    }
  }

  function follow(held) {
    const hasChanged = !held !== !reserved;
    reserved = held;
    element.hidden = !held;
    if (!hasChanged) return;
    reading?.abort();
    reading = new AbortController();
    if (held) sample(AbortSignal.any([view.signal, reading.signal]));
  }

  return { element, follow };
}

function chart(task, held, samples, [label, usedOf, reservedOf, format]) {
  const points = samples
    .filter(({ tasks }) => tasks[task])
    .map(({ ms, tasks }) => [ms, usedOf(tasks[task].ResourceUsage)]);
  const [[firstMs], [lastMs, now]] = [points[0], points.at(-1)];
  const [reserved, peak] = [reservedOf(held), Math.max(...points.map(([, value]) => value))];
  const top = 1.1 * Math.max(reserved, peak, 1);
  const x = (ms) => (100 * (1 - (lastMs - ms) / Math.max(LEAST_SPAN_MS, lastMs - firstMs))).toFixed(2);
  const y = (value) => (100 * (1 - value / top)).toFixed(2);
  const line = `M${points.map(([ms, value]) => `${x(ms)} ${y(value)}`).join("L")}`;
  const title = `${label} of ${task}`;
  return h(
    "figure",
    { class: "chart", "aria-label": title, "data-key": title },
    h(
      "figcaption",
      { class: "apart" },
      title,
      h("span", null, h("strong", null, format(now)), quiet(` of ${format(reserved)}, peak ${format(peak)}`)),
    ),
    h(
      "svg",
      { class: "accent", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      h("path", { class: "area", d: `${line}V100H${x(firstMs)}z` }),
      h("path", { class: "reserved", d: `M0 ${y(reserved)}H100` }),
      h("path", { class: "line", d: line }),
    ),
  );
}
