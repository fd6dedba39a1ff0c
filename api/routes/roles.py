"""ACL roles: named sets of policies."""

import uuid

from aiohttp import web
from msgspec.structs import replace

from corral.api.call import Call, Permission
from corral.api.openapi.bodies import takes
from corral.api.pages import list_by_name
from corral.api.reads import NotFound, Reading, whole_table
from corral.api.routes.acl import MAX_POLICIES_OF_TOKEN, Link, description_fault, name_fault
from corral.api.views.acl import role_view
from corral.fsm.commands import DeleteRole, PutRole
from corral.fsm.records.acl import Role
from corral.fsm.records.base import Record
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import Findings
from corral.web.replies import json_reply, write_reply


class _RoleRequest(Record, frozen=True):
    id: str = ""
    name: str = ""
    description: str = ""
    policies: tuple[Link, ...] = ()


_ROLE = Decoder(_RoleRequest, ignored=())


@takes(_RoleRequest)
async def put(call: Call) -> web.Response:
    asked, errors = await call.body(_ROLE.decode), Findings()
    if call.id and asked.id not in ("", call.id):
        errors.add("ID", "is not the one in the path")
    errors.check("Name", name_fault(asked.name))
    errors.check("Description", description_fault(asked.description))
    if not 0 < len(asked.policies) <= MAX_POLICIES_OF_TOKEN:
        errors.add(
            "Policies", f"at least one policy should be specified, and at most {MAX_POLICIES_OF_TOKEN}"
        )
    for position, link in enumerate(asked.policies):
        errors.check(f"Policies[{position}].Name", name_fault(link.name))
    errors.refuse_if_any()
    known_id, policies = call.id or asked.id, tuple(dict.fromkeys(each.name for each in asked.policies))
    role = Role(known_id or str(uuid.uuid4()), asked.name, policies, asked.description)
    receipt = await call.write(PutRole(role, must_exist=bool(known_id)))
    stored = replace(role, create_index=receipt.stamps[0], modify_index=receipt.index)
    return json_reply(role_view(stored), {"X-Nomad-Index": str(receipt.index)})


async def delete(call: Call) -> web.Response:
    return write_reply(await call.write(DeleteRole(call.id)))


def list_roles(call: Call, state: State) -> Reading:
    listing = list_by_name(lambda s: s.roles, call.text("prefix"), lambda role: role.id, role_view)
    listing.keep = lambda role: _may_read(call, role)
    return whole_table(state, "acl", listing)


def get_role(call: Call, state: State) -> Reading:
    return _reading(state, state.roles.get(call.id))


def get_named(call: Call, state: State) -> Reading:
    return _reading(state, state.role_named(call.id))


def _reading(state: State, role: Role | None) -> Reading:
    return whole_table(state, "acl", role_view(role) if role else NotFound("ACL role not found"))


def _may_read(call: Call, role: Role | None) -> bool:
    token = call.rights.token
    return call.rights.is_management or bool(role and token and role.id in token.roles)


OWN_ROLE = Permission(lambda call: _may_read(call, call.server.state.roles.get(call.id)))
OWN_NAMED_ROLE = Permission(lambda call: _may_read(call, call.server.state.role_named(call.id)))
