// Sockets, their NUMA nodes, and in each the cores, memory and devices, coloured by who holds them.

import { h } from "../dom.js";
import { megabytes, ranges, sum, withFraction } from "../format.js";
import { allocLink } from "../links.js";
import { bar, card, quiet, table } from "./widgets.js";

const GOLDEN_ANGLE = 137.508; // by which no hue comes again, and neighbours lie far apart
const LIGHTNESSES = [0.8, 0.7, 0.89]; // for the hues that do come close: 8 and 13 holders later

const colourOf = (place) => ({
  "--hue": ((180 + place * GOLDEN_ANGLE) % 360).toFixed(1),
  "--lightness": LIGHTNESSES[place % 3],
});

/** `node` is as Nomad shows it, and `usage` has its usable cores and its holdings. */
export function numaCard(node, usage) {
  const { Processors, Devices } = node.NodeResources;
  const topology = Processors.Topology;
  if (!topology?.Cores?.length) return null;
  const holders = usage.Holdings.map((each, place) => ({
    ...each,
    name: each.Name || "another namespace",
    colour: colourOf(place),
  }));
  const vacant = usage.Condition === "ready" ? "free" : "unavailable";
  const machine = {
    topology,
    holders,
    vacant,
    usable: new Set(usage.UsableCores),
    coreHolder: new Map(holders.flatMap((holder) => holder.Cores.map((id) => [id, holder]))),
    devices: devicesOf(Devices ?? [], holders),
  };
  const numaIds = new Set([...(topology.Nodes ?? []), ...topology.Cores.map((core) => core.NodeID)]);
  const cores = Map.groupBy(topology.Cores, (core) => core.NodeID);
  const sockets = Map.groupBy([...numaIds], (id) => socketName(cores.get(id) ?? []));
  const elsewhere = machine.devices.filter((device) => !numaIds.has(device.Locality?.NUMANode));
  return card(
    "NUMA map",
    h(
      "div",
      { class: "sockets" },
      [...sockets].map(([name, ids]) =>
        h(
          "div",
          { class: "socket", vars: { "--numa-nodes": ids.length } },
          h("h3", null, name),
          h(
            "div",
            { class: "numa-nodes" },
            ids.map((id) => numaNode(machine, id, cores.get(id) ?? [])),
          ),
        ),
      ),
    ),
    elsewhere.length > 0 && [h("h3", null, "Devices on no known NUMA node"), deviceList(elsewhere, vacant)],
    h(
      "p",
      { class: "legend quiet" },
      h("span", { class: "core" }),
      vacant,
      h("span", { class: "core holder" }),
      "held",
      h("span", { class: "core kept" }),
      "kept by the machine. Joined cores share a physical core.",
    ),
    holders.length > 0 && holderTable(holders),
  );
}

function socketName(cores) {
  const ids = [...new Set(cores.map((core) => core.SocketID))];
  return ids.length ? `Socket${ids.length > 1 ? "s" : ""} ${ranges(ids)}` : "Memory without cores";
}

function devicesOf(groups, holders) {
  const shares = holders.flatMap((holder) =>
    holder.Devices.map((pair, place) => ({
      holder,
      device: pair.join("/"),
      fraction: holder.Fractions[place],
    })),
  );
  const sharesOf = Map.groupBy(shares, (share) => share.device);
  return groups.flatMap((group) =>
    (group.Instances ?? []).map((instance) => {
      const model = `${group.Vendor}/${group.Type}/${group.Name}`;
      return { ...instance, type: group.Type, model, shares: sharesOf.get(`${model}/${instance.ID}`) ?? [] };
    }),
  );
}

function numaNode(machine, id, cores) {
  const free = cores.filter((core) => machine.usable.has(core.ID) && !machine.coreHolder.has(core.ID));
  const physical = Map.groupBy(
    cores,
    (core) => `${core.SocketID}/${core.PhysicalCoreID ?? `alone ${core.ID}`}`,
  );
  const devices = machine.devices.filter((device) => device.Locality?.NUMANode === id);
  return h(
    "div",
    { class: "numa-node", role: "group", "aria-label": `NUMA node ${id}` },
    h(
      "div",
      { class: "apart" },
      h("h4", null, `NUMA node ${id}`),
      quiet(
        machine.vacant === "free"
          ? `${free.length} of ${cores.length} cores free`
          : `${cores.length} cores, unavailable`,
      ),
    ),
    h(
      "div",
      { class: "cores" },
      [...physical.values()].map((threads) =>
        h(
          "span",
          { class: "physical" },
          threads.map((core) => coreCell(machine, core.ID)),
        ),
      ),
    ),
    memory(machine, id),
    devices.length > 0 && deviceList(devices, machine.vacant),
  );
}

function coreCell({ coreHolder, usable, vacant }, id) {
  const holder = coreHolder.get(id);
  const [kind, words] = holder ? ["holder", holder.name] : usable.has(id) ? ["", vacant] : ["kept", "kept"];
  return h(
    "span",
    { class: `core ${kind}`, vars: holder?.colour, role: "img", title: `Core ${id}: ${words}` },
    id,
  );
}

function memory({ topology, holders, vacant }, id) {
  const total = topology.NodeMemoryMB?.[topology.Nodes.indexOf(id)];
  const parts = holders.map((holder) => [holder.MemoryMB[id] ?? 0, "holder", holder.colour]);
  const held = sum(parts.map(([amount]) => amount));
  return (
    total > 0 &&
    h(
      "div",
      null,
      h(
        "p",
        { class: "apart quiet" },
        "Memory of holders",
        h(
          "span",
          null,
          held || vacant === "free"
            ? `${megabytes(held)} of ${megabytes(total)}`
            : `${megabytes(total)}, ${vacant}`,
        ),
      ),
      bar(parts, total),
    )
  );
}

const deviceList = (devices, vacant) =>
  h(
    "ul",
    { class: "devices" },
    devices.map(({ ID, Healthy, type, model, shares }) =>
      h(
        "li",
        { title: `${model} ${ID}` },
        h("span", {
          class: `swatch ${shares[0] ? "holder" : Healthy ? "" : "kept"}`,
          vars: shares[0]?.holder.colour,
        }),
        ID.toLowerCase().startsWith(type) ? ID : `${type} ${ID}`,
        quiet(
          shares.map(({ holder, fraction }) => withFraction(holder.name, fraction)).join(", ") ||
            (Healthy ? vacant : "unhealthy"),
        ),
      ),
    ),
  );

const holderTable = (holders) =>
  table(
    "Holders",
    holders,
    {
      "Held by": (each) => [
        h("span", { class: "swatch holder", vars: each.colour }),
        each.ID ? allocLink(each.ID, each.name) : quiet(each.name),
      ],
      Cores: (each) => ranges(each.Cores),
      Memory: (each) =>
        Object.entries(each.MemoryMB)
          .map(([id, held]) => `${megabytes(held)} on NUMA node ${id}`)
          .join(", "),
      Devices: (each) =>
        each.Devices.map(([, id], place) => withFraction(id, each.Fractions[place])).join(", "),
    },
    (each) => each.ID || null,
  );
