"""`corral volume ...`"""

from collections.abc import Iterator, Sequence

import click

from corral.cli.commands import ids
from corral.cli.show import listings
from corral.cli.show.tables import Columns, Json, fields, heading, short, status, table
from corral.cli.terminal import Line, say
from corral.cli.verbs import CommandOutput, acts, reads
from corral.sdk import Client
from corral.sdk.endpoints import segment
from corral.sdk.one_off.site import visible_nodes

_ACCESS_MODES = [f"single-node-{each}" for each in ("reader-only", "writer", "single-writer", "multi-writer")]

_VOLUMES: Columns = {
    "ID": lambda each: short(each["ID"]),
    "Name": "Name",
    "Node": lambda each: short(each["NodeID"]),
    "State": lambda each: status(each["State"]),
}
_DETAILS: Columns = {
    "Path": "HostPath",
    "Access modes": lambda each: [mode["AccessMode"] for mode in each["RequestedCapabilities"]] or "any",
    "Error": "Error",
}
_DECLARED: Columns = {
    "Name": "Name",
    "Declared by node": lambda each: short(each["NodeID"]),
    "Path": "Path",
    "Access": lambda each: "read-only" if each["ReadOnly"] else "read-write",
}
_CLAIMS: Columns = {
    "ID": lambda each: short(each["ID"]),
    "Allocation": lambda each: f"{each['JobID']}.{each['TaskGroupName']}[{each['Index']}]",
    "Volume": "VolumeName",
    "Node": lambda each: short(each["NodeID"]),
}


def _volumes(api: Client, prefix: str) -> Sequence[Json]:
    return [each for each in api.volumes.list() if each["ID"].startswith(prefix) or each["Name"] == prefix]


def _declared(api: Client, name: str) -> Sequence[Json]:
    """Lists the volumes of this name that nodes declare in their settings, if the token may see nodes."""
    offered = ((node, (node.get("HostVolumes") or {}).get(name)) for node in visible_nodes(api))
    return [{**each, "NodeID": node["ID"]} for node, each in offered if each and not each["ID"]]


def _claims(api: Client, prefix: str = "") -> Sequence[Json]:
    return list(api.request("GET", "/v1/volumes/claims", prefix=prefix))


_VOLUME = ids.IdKind("volume", _volumes, _VOLUMES, "volume status", ("Name", "ID"))
_CLAIM = ids.IdKind("claim", _claims, _CLAIMS, "volume claim list")


@click.group()
def volume() -> None:
    """Make and delete directories on nodes, for jobs to keep data in."""


@volume.command()
@click.option("--node", metavar="NODE", help="Its node. Otherwise, the one in the pool that has the fewest.")
@click.option("--node-pool", metavar="POOL", default="", help="The pool to choose a node from.")
@click.option(
    "--access-mode",
    type=click.Choice(_ACCESS_MODES),
    multiple=True,
    help="A mode that jobs may ask for. It may be repeated. Otherwise they may ask for any.",
)
@click.option("--mode", metavar="OCTAL", help="The directory's permissions. The default is 0700.")
@click.option("--uid", metavar="N", help="The user that owns it.")
@click.option("--gid", metavar="N", help="The group that owns it.")
@click.argument("name")
@reads
def create(
    api: Client,
    name: str,
    node: str | None,
    node_pool: str,
    access_mode: Sequence[str],
    **parameters: str | None,
) -> CommandOutput:
    """Have a node make a volume."""
    made = api.volumes.create(
        name,
        node_id="" if node is None else ids.find(api, ids.NODE, node)["ID"],
        node_pool=node_pool,
        access_modes=access_mode,
        parameters={key: value for key, value in parameters.items() if value is not None},
    )
    where = f"{short(made['ID'])}, on node {short(made['NodeID'])}"
    return CommandOutput(made, [f'Volume "{name}" is {made["State"]}: {where}'])


@volume.command("status")
@ids.argument(_VOLUME, required=False)
@reads
def show(api: Client, prefix: str | None) -> CommandOutput:
    """List the volumes that were made, or show one and what uses it."""
    if prefix is None:
        listed = api.volumes.list()
        return CommandOutput(listed, table(listed, listings.scoped(api, _VOLUMES)))
    if not _volumes(api, prefix) and (declared := _declared(api, prefix)):
        return CommandOutput(declared, table(declared, _DECLARED))
    found = api.volumes.get(ids.find(api, _VOLUME, prefix)["ID"])

    def lines() -> Iterator[Line]:
        yield from fields(found, {**_VOLUMES, **_DETAILS})
        yield from heading("Allocations")
        yield from table(found["Allocations"] or (), listings.ALLOCS)

    return CommandOutput(found, lines())


@volume.command()
@click.option(
    "--force", is_flag=True, help="If its node is down or gone, forget it and leave its files there."
)
@ids.yes_option
@ids.argument(_VOLUME)
@acts
def delete(api: Client, prefix: str, force: bool) -> None:
    """Delete a volume that is not in use, with all its files. Those of a registered one stay."""
    if not _volumes(api, prefix) and _declared(api, prefix):
        raise click.ClickException(f'volume "{prefix}" is declared in the setting host_volumes of its node')
    found = ids.find_to_change(api, _VOLUME, prefix)
    api.volumes.delete(found["ID"], force=force)
    say(f'Deleted volume "{found["Name"]}"')


@volume.group()
def claim() -> None:
    """See and release what holds work to the node of its sticky volume."""


@claim.command("list")
@reads
def list_claims(api: Client) -> CommandOutput:
    """List the claims."""
    found = _claims(api)
    return CommandOutput(found, table(found, listings.scoped(api, _CLAIMS)))


@claim.command("delete")
@ids.argument(_CLAIM)
@acts
def delete_claim(api: Client, prefix: str) -> None:
    """Let the work use another node's volume of the same name, without the data that it has written."""
    claim_id = ids.find(api, _CLAIM, prefix)["ID"]
    api.request("DELETE", f"/v1/volumes/claim/{segment(claim_id)}")
    say(f"Deleted claim {short(claim_id)}")
