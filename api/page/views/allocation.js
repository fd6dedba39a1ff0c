import { allocationActions } from "../actions/allocation.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, megabytes, megahertz, moment, plural, ranges, withFraction } from "../format.js";
import { allocLink, jobLink, nodeLink, segment } from "../links.js";
import { live } from "../live.js";
import { cause } from "../parts/failures.js";
import { logsCard, whyNoLogs } from "../parts/logs.js";
import { useCard } from "../parts/use.js";
import { badge, card, empty, facts, heading, notice, table } from "../parts/widgets.js";

export function allocationView(view, id) {
  const path = `allocation/${segment(id)}`;
  const [logs, use] = [logsCard(view), useCard(view, id)];
  let showing;

  function followLogs(row) {
    const obstacle = whyNoLogs(row, row.May);
    const wanted = obstacle ?? `task ${row.Failure?.Task ?? ""}`;
    // A task that begins to fail is turned to, unless that would take away what somebody may be reading.
    const isInUse = logs.output.textContent !== "" || logs.element.contains(document.activeElement);
    const isKept = !obstacle && showing?.startsWith("task") && (!row.Failure || isInUse);
    logs.element.hidden = false;
    if (wanted === showing || isKept) return;
    showing = wanted;
    if (obstacle) logs.explain(obstacle);
    else logs.watch(id, row.Tasks, row.Failure?.Task);
  }

  function onGone() {
    showing = null;
    logs.explain("");
    logs.element.hidden = true;
    use.follow(null);
  }

  function draw([alloc, row]) {
    const held = alloc.AllocatedResources.Tasks;
    followLogs(row);
    use.follow(row.ClientStatus === "running" && !row.NoLogs ? held : null);
    return [
      heading(alloc.Name, {
        above: ["Allocation of ", jobLink(alloc.Namespace, alloc.JobID), " in ", alloc.Namespace],
        beside: badge(row.Condition),
        actions: allocationActions(view, row, alloc.Job),
      }),
      row.Failure && failureNotice(row.Failure),
      alloc.FailingServices &&
        notice("bad", "checks", `A check fails for: ${alloc.FailingServices.join(", ")}`),
      h("div", { class: "card", "data-key": "facts" }, about(alloc, view.access)),
      row.Tasks.map((name) => taskCard(name, held[name], alloc.TaskStates?.[name], row)),
    ];
  }

  logs.element.hidden = true;
  const load = (signal) => Promise.all([get(path, {}, signal), get(`ui/${path}`, {}, signal)]);
  return [
    live(view, { topics: ["Allocation", "Node"], load, draw, onGone }).element,
    logs.element,
    use.element,
  ];
}

const failureNotice = (failure) =>
  notice(
    "bad",
    "failure",
    failure.Task && h("strong", null, `Task ${failure.Task}: `),
    cause(failure),
    failure.Restarts > 0 && ` (${plural(failure.Restarts, "restart")})`,
  );

const about = (alloc, access) =>
  facts({
    ID: h("code", null, alloc.ID),
    Node: access.Nodes ? nodeLink(alloc.NodeID, alloc.NodeName) : alloc.NodeName,
    "Job version": alloc.Job.Version,
    Created: ago(alloc.CreateTime),
    Ports: alloc.AllocatedResources.Shared.Ports?.map(
      (port) => `${port.Label} ${port.HostIP}:${port.Value}`,
    ).join(", "),
    Replaces:
      alloc.PreviousAllocation && allocLink(alloc.PreviousAllocation, alloc.PreviousAllocation.slice(0, 8)),
    "Replaced by": alloc.NextAllocation && allocLink(alloc.NextAllocation, alloc.NextAllocation.slice(0, 8)),
    Note: alloc.DesiredDescription || alloc.ClientDescription,
  });

/** A task's last report is old news once the servers have lost its node. */
function stateOf(name, state, { Condition, Failure }) {
  if (state?.Failed) return "failed";
  if (state?.State !== "dead" && ["lost", "unknown"].includes(Condition)) return Condition;
  return Condition === "restarting" && Failure?.Task === name ? Condition : (state?.State ?? "pending");
}

const taskCard = (name, held, state, row) =>
  card(
    `Task ${name}`,
    facts({
      State: badge(stateOf(name, state, row)),
      Restarts: state?.Restarts,
      CPU: megahertz(held.Cpu.CpuShares),
      Cores: ranges(held.Cpu.ReservedCores ?? []),
      Memory: megabytes(held.Memory.MemoryMB),
      "NUMA nodes": ranges(held.NUMA?.Nodes ?? []),
      Devices: held.Devices?.flatMap((each) =>
        each.DeviceIDs.map((id) => withFraction(id, each.Fraction)),
      ).join(", "),
    }),
    state?.Events.length
      ? table(`Events of ${name}`, state.Events.toReversed(), {
          Event: (event) => event.Type,
          Time: (event) => moment(event.Time),
          Message: (event) => event.DisplayMessage || event.Message,
        })
      : empty("No events yet."),
  );
