"""`corral node ...`"""

from collections.abc import Iterator
from functools import partial

import click

from corral.cli.commands import ids
from corral.cli.commands.node.intro import intro
from corral.cli.commands.node.join import join
from corral.cli.commands.node.meta import meta
from corral.cli.commands.node.pool import pool
from corral.cli.connection import connect
from corral.cli.show import listings, numa_map
from corral.cli.show.tables import Columns, Json, by_name, fields, heading, is_verbose, mapping, table
from corral.cli.terminal import Line, Styled, say
from corral.cli.verbs import CommandOutput, acts, detach_option, reads
from corral.config import values
from corral.sdk import Client
from corral.sdk.endpoints import with_retries

_NODE: Columns = {
    **listings.NODES,
    "ID": "ID",
    "Address": "HTTPAddr",
    "Drivers": lambda node: [name for name, driver in node["Drivers"].items() if driver["Healthy"]],
    "Host volumes": lambda node: sorted(node.get("HostVolumes") or ()),
    "Host networks": lambda node: sorted(node.get("HostNetworks") or ()),
    "Last drain": lambda node: (node["LastDrain"] or {}).get("Status"),
    "Drain's trouble": lambda node: _trouble(node),
}
_DEVICES: Columns = {"ID": "ID", "Model": "Model", "Given": "Given", "Held by": "Holders"}
_switch = click.option("--enable/--disable", default=None, help="Turn it on or off.")


@click.group(commands=[intro, join, meta, pool])
def node() -> None:
    """Look at the machines that run tasks, and drain them."""


@node.command("status")
@ids.argument(ids.NODE, required=False)
@reads
def show_status(api: Client, prefix: str | None) -> CommandOutput:
    """List the nodes, or show one. NODE is the start of its id or its name."""
    if prefix is None:
        nodes = sorted(api.nodes.list(), key=by_name)
        empty = "No nodes. `corral client` starts one."
        return CommandOutput(nodes, table(nodes, listings.NODES, empty=empty))
    found = api.nodes.get(ids.find(api, ids.NODE, prefix)["ID"])
    return CommandOutput(found, _lines(api, found))


def _lines(api: Client, found: Json) -> Iterator[Line]:
    yield from fields(found, _NODE)
    live = _live(api, found["ID"])
    tasks = [task for alloc in live for task in alloc["AllocatedResources"]["Tasks"].values()]
    whole, kept = found["NodeResources"], found["ReservedResources"]
    used = {}
    for name, part, key, unit in (("CPU", "Cpu", "CpuShares", "MHz"), ("Memory", "Memory", "MemoryMB", "MB")):
        given = sum(task[part][key] for task in tasks)
        used[name] = f"{given} of {whole[part][key] - kept[part][key]} {unit}"
    yield from (*heading("Given to tasks"), *mapping(used))
    if devices := numa_map.devices_held(found, live):
        yield from (*heading("Devices"), *table(devices, _DEVICES, most=50))
    columns = {name: source for name, source in listings.ALLOCS.items() if name != "Node"}
    yield from (*heading("Live allocations"), *table(live, columns, most=50))
    if is_verbose():
        yield from (*heading("Attributes"), *mapping(found["Attributes"]))
        yield from (*heading("Meta"), *mapping(found["Meta"]))


def _live(api: Client, node_id: str) -> list[Json]:
    allocs = sorted(api.request("GET", f"/v1/node/{node_id}/allocations", omit_job="true"), key=by_name)
    return [a for a in allocs if a["DesiredStatus"] == "run" and a["ClientStatus"] in ("pending", "running")]


def _trouble(found: Json) -> str:
    return str(((found["LastDrain"] or {}).get("Meta") or {}).get("trouble", ""))


@node.command()
@ids.argument(ids.NODE, required=False)
@reads
def topology(api: Client, prefix: str | None) -> CommandOutput:
    """Draw a node's sockets, NUMA nodes and cores, with who holds each.

    A cluster's only node need not be named.
    """
    if prefix is None:
        if len(nodes := api.nodes.list()) != 1:
            raise click.UsageError("name a node. `corral node status` lists them.")
        prefix = nodes[0]["ID"]
    found = api.nodes.get(ids.find(api, ids.NODE, prefix)["ID"])
    machine = numa_map.layout(found, _live(api, found["ID"]))
    return CommandOutput(machine, numa_map.draw(machine))


@node.command()
@_switch
@ids.yes_option
@ids.argument(ids.NODE)
@acts
def eligibility(api: Client, prefix: str, enable: bool | None) -> None:
    """Say whether a node may be given new work."""
    _require(enable)
    found = ids.find_to_change(api, ids.NODE, prefix)
    api.nodes.set_eligible(found["ID"], bool(enable))
    say(f"Node {found['Name']} is {'eligible' if enable else 'ineligible'}")


@node.command()
@_switch
@click.option(
    "--deadline",
    type=values.duration_s,
    default="1h",
    metavar="TIME",
    help="When what is left is stopped. Default: 1h.",
)
@click.option("--no-deadline", is_flag=True, help="Wait for as long as it takes.")
@click.option("--force", is_flag=True, help="Stop everything at once.")
@click.option("--ignore-system", is_flag=True, help="Leave system jobs running.")
@click.option("--keep-ineligible", is_flag=True, help="With --disable: still give it no new work.")
@detach_option
@ids.yes_option
@ids.argument(ids.NODE)
@acts
def drain(
    api: Client,
    prefix: str,
    enable: bool | None,
    deadline: float,
    no_deadline: bool,
    force: bool,
    ignore_system: bool,
    keep_ineligible: bool,
    detach: bool,
) -> None:
    """Move a node's work elsewhere, or stop doing so. Ctrl-C leaves the drain going."""
    _require(enable)
    if force and no_deadline:
        raise click.UsageError("give --force or --no-deadline, not both")
    found = ids.find_to_change(api, ids.NODE, prefix)
    if not enable:
        api.nodes.cancel_drain(found["ID"], eligible=not keep_ineligible)
        say(f"Node {found['Name']} is not draining, and is {'ineligible' if keep_ineligible else 'eligible'}")
        return
    deadline_s = 0 if force else None if no_deadline else deadline
    api.nodes.drain(found["ID"], deadline_s=deadline_s, ignore_system=ignore_system)
    say(f"Draining node {found['Name']}")
    if not detach:
        _watch_drain(found["ID"])


def _watch_drain(node_id: str) -> None:
    index, told = 0, ""
    with connect() as http:
        while True:
            found, index = with_retries(partial(http.watch, f"/v1/node/{node_id}", after=index))
            if (trouble := _trouble(found)) not in ("", told):
                say(Styled(told := trouble, "yellow"))
            if not found["Drain"]:
                break
    say(f"The drain is {found['LastDrain']['Status']}, and the node is {found['SchedulingEligibility']}.")


def _require(enable: bool | None) -> None:
    if enable is None:
        raise click.UsageError("give --enable or --disable")
