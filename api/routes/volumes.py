"""Makes, lists and deletes host volumes, and the claims on sticky ones."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import field
from msgspec.structs import replace

from corral.api.call import ALL_NAMESPACES, Call
from corral.api.openapi.bodies import takes
from corral.api.pages import Listing, key_of_token, scoped_keys
from corral.api.reads import NotFound, Reading, newest, whole_table
from corral.api.views.volumes import volume_stub, volume_view
from corral.fsm import commands
from corral.fsm.handlers.nodes import check_secret, known_node
from corral.fsm.records.base import Index, Record
from corral.fsm.records.secret import digest_of
from corral.fsm.records.volume import HostVolume
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import invalid
from corral.jobspec.host_volumes import accept_volume
from corral.web.replies import HttpError, write_reply

NODE_WAIT_S = 5.0  # for a node to make or delete a volume. If it takes longer, the reply does not wait

_MISSING = NotFound("volume not found")


class _SentVolume(HostVolume, frozen=True):
    """With what a client sends back from a volume that it has read."""

    capacity_bytes: Index = 0
    allocations: Any = None


class _CreateRequest(Record, frozen=True):
    volume: _SentVolume | None = None


class _Report(Record, frozen=True):
    secret_id: str
    namespace: str
    volume_id: str = field(name="ID")
    modify_index: Index
    host_path: str = ""
    error: str = ""


_CREATE, _REPORT = Decoder(_CreateRequest, ignored=()), Decoder(_Report)


def list_volumes(call: Call, state: State) -> Reading:
    if (kind := call.text("type")) == "csi":  # `nomad volume status` asks for both kinds
        return whole_table(state, "host_volumes", [])
    if kind != "host":
        raise invalid("Say which volumes to list, with ?type=host")
    wanted = {name: call.text(name) for name in ("node_id", "node_pool")}
    listing = _listing(call, "host_volumes", partial(volume_stub, state), wanted)
    is_listed = listing.keep or bool
    listing.keep = lambda volume: _is_shown(state, volume) and is_listed(volume)
    return whole_table(state, "host_volumes", listing)


def list_claims(call: Call, state: State) -> Reading:
    wanted = {
        "job_id": call.text("job_id"),
        "task_group_name": call.text("task_group"),
        "volume_name": call.text("volume_name"),
        "id": call.text("claim_id"),
    }
    return whole_table(state, "volume_claims", _listing(call, "volume_claims", lambda claim: claim, wanted))


def _listing(call: Call, table: str, view: Callable[[Any], object], wanted: dict[str, str]) -> Listing[Any]:
    """Lists the records that have each of the `wanted` values that is not empty."""

    def scan(state: State, token: str, reverse: bool) -> Iterator[Any]:
        rows, prefix = state.table(table), call.text("prefix")
        return map(
            rows.__getitem__, scoped_keys(state, rows, call.namespace, prefix, key_of_token(token), reverse)
        )

    def keep(row: Any) -> bool:
        return call.lists(row.namespace) and all(
            value in ("", getattr(row, name)) for name, value in wanted.items()
        )

    return Listing(scan, lambda row: f"{row.namespace}.{row.id}", view, keep)


def get_volume(call: Call, state: State) -> Reading:
    volume = state.host_volumes.get(_key(call))
    found = volume_view(state, volume, call.rights) if volume and _is_shown(state, volume) else _MISSING
    return whole_table(state, "host_volumes", found)


def _is_shown(state: State, volume: HostVolume) -> bool:
    """Whether it exists, or its deletion is stuck and so must be asked for again."""
    node = state.nodes.get(volume.node_id)
    return volume.state != "deleting" or bool(volume.error) or node is None or node.status == "down"


@takes(_CreateRequest)
async def create(call: Call) -> web.Response:
    """Makes a volume, or with an ID changes one."""
    return await _put(call, registers=False)


@takes(_CreateRequest)
async def register(call: Call) -> web.Response:
    """Offers a directory that a node already has as a volume."""
    return await _put(call, registers=True)


async def _put(call: Call, *, registers: bool) -> web.Response:
    if (sent := (await call.body(_CREATE.decode)).volume) is None:
        raise invalid('Volume must be specified: the body is {"Volume": {...}}')
    asked = HostVolume(**{name: getattr(sent, name) for name in HostVolume.__struct_fields__})
    asked = replace(asked, namespace=asked.namespace or call.namespace)
    call.require_use_of(asked.namespace)
    await call.catch_up(even_if_stale=True)
    volume, warnings = accept_volume(asked, call.server.state, registers=registers)
    volume = replace(volume, id=volume.id or str(uuid.uuid4()))
    receipt = await call.write(commands.PutVolume(volume))
    stored = await _node_has_acted(call, volume.key) or volume
    if stored.error and registers and not asked.id:
        await call.server.write(commands.DeleteVolume(volume.key))
        await _node_has_acted(call, volume.key)
        raise invalid(f"Volume.HostPath: {stored.error}")
    if stored.error:
        raise HttpError(500, f"Its node could not make volume {volume.id}: {stored.error}")
    view = volume_view(call.server.state, stored, call.rights)
    return write_reply(receipt, Volume=view, Warnings=warnings)


async def delete(call: Call) -> web.Response:
    receipt = await call.write(commands.DeleteVolume(_key(call), call.flag("force")))
    if (left := await _node_has_acted(call, _key(call))) and left.error:
        raise HttpError(500, f"Its node could not delete volume {call.id}: {left.error}")
    return write_reply(receipt)


async def delete_claim(call: Call) -> web.Response:
    return write_reply(await call.write(commands.DeleteVolumeClaim(_key(call))))


def _key(call: Call) -> tuple[str, str]:
    """Returns the key of the record that the path names. Its id is unique, so `*` finds its namespace."""
    if call.namespace != ALL_NAMESPACES:
        return call.namespace, call.id
    state = call.server.state
    keys = ((name, call.id) for name in state.namespaces if call.may_use(name))
    return next((key for key in keys if key in state.host_volumes or key in state.volume_claims), ("", ""))


async def _node_has_acted(call: Call, key: tuple[str, str]) -> HostVolume | None:
    """Returns the volume once its node has answered the last order, or has taken too long."""
    server = call.server
    await server.read_barrier()
    with suppress(TimeoutError):
        async with server.clock.timeout(NODE_WAIT_S):
            while (volume := server.state.host_volumes.get(key)) and volume.awaits_node:
                with server.watchers.watch("host_volumes", key) as changed:
                    await changed.wait()
    return server.state.host_volumes.get(key)


def list_for_node(call: Call, state: State) -> Reading:
    volumes = state.host_volumes.where("node", call.id)
    return Reading(volumes, newest(state, volumes), ("host_volumes",))


@takes(_Report)
async def take_report(call: Call) -> web.Response:
    said = await call.body(_REPORT.decode)
    await call.catch_up(even_if_stale=True)
    check_secret(known_node(call.server.state, call.id), digest_of(said.secret_id))
    key = said.namespace, said.volume_id
    command = commands.ReportVolume(call.id, key, said.modify_index, said.host_path, said.error[:1000])
    return write_reply(await call.write(command))
