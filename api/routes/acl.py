"""Tokens and policies."""

import asyncio
import re
import uuid
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal

from aiohttp import web
from msgspec import field
from msgspec.structs import replace

from corral.api.access.identity import ANONYMOUS, denied, policies_of
from corral.api.call import Call, Permission
from corral.api.openapi.bodies import takes
from corral.api.pages import list_by_name
from corral.api.reads import NotFound, Reading, Rows, whole_table
from corral.api.views.acl import policy_stub, policy_view, token_stub, token_view
from corral.config.values import duration_s, whole_number
from corral.config.wording import quoted
from corral.fsm import commands
from corral.fsm.records.acl import JobAcl, Policy, Token
from corral.fsm.records.base import SECOND, Record
from corral.fsm.store.state import State
from corral.jobspec.acl_rules import read_rules
from corral.jobspec.decoding import Decoder, Json
from corral.jobspec.findings import Findings, invalid
from corral.jobspec.names import label_fault
from corral.jobspec.validate.unix_user import user_fault
from corral.web.replies import json_reply, write_reply

MAX_POLICIES_OF_TOKEN = 100
MAX_DESCRIPTION_CHARS = 256

_POLICY_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NOBODY = Token(ANONYMOUS, "", "Anonymous Token", policies=(ANONYMOUS,))


class _Bootstrap(Record, frozen=True):
    bootstrap_secret: str = ""


class _PolicyRequest(Record, frozen=True):
    name: str = ""
    description: str = ""
    rules: str = ""
    job_acl: JobAcl | None = None


class Link(Record, frozen=True):
    """Names a role or a policy."""

    id: str = ""
    name: str = ""


class _TokenRequest(Record, frozen=True):
    type: Literal["management", "client"] = "client"
    accessor_id: str = ""
    name: str = ""
    policies: tuple[str, ...] = ()
    roles: tuple[Link, ...] = ()
    expiration_ttl: int | str = 0
    expiration_time: datetime | None = None
    unix_user: str = ""
    is_global: bool = field(default=False, name="Global")


_BOOTSTRAP, _POLICY = Decoder(_Bootstrap, ignored=()), Decoder(_PolicyRequest, ignored=())
_TOKEN = Decoder(_TokenRequest, ignored=())


@takes(_Bootstrap)
async def bootstrap(call: Call) -> web.Response:
    secret = (await call.body(lambda body: _BOOTSTRAP.decode(body or b"{}"))).bootstrap_secret
    if secret and not _UUID.fullmatch(secret):
        raise invalid("BootstrapSecret: must be a UUID")
    secret = secret or str(uuid.uuid4())
    token = Token(str(uuid.uuid4()), secret, "Bootstrap Token", "management", is_global=True)
    reset_index = await asyncio.to_thread(_reset_index, call.access.bootstrap_reset_file)
    return created(call, token, await call.write(commands.BootstrapAcl(token, reset_index)))


def _reset_index(path: Path | None) -> int:
    """Reads the index that an operator has written to allow one more bootstrap.

    Whoever can write to the data directory can change what the server holds anyway.
    """
    try:
        return whole_number(path.read_text(errors="replace").strip()) or 0 if path else 0
    except OSError:
        return 0


@takes(_TokenRequest)
async def put_token(call: Call) -> web.Response:
    asked = await call.body(_read_token)
    if call.id and asked.accessor_id not in ("", call.id):
        raise invalid("ACL token accessor does not match request path")
    roles = _role_ids(call.server.state, asked.roles)
    if accessor_id := call.id or asked.accessor_id:
        if known := call.server.state.tokens.get(accessor_id):
            _check_same_lifetime(asked, known)
            if asked.unix_user not in ("", known.unix_user):
                raise invalid("cannot update a token's UnixUser: create a new token, and delete this one")
        update = commands.UpdateToken(accessor_id, asked.name, asked.type, asked.policies, roles)
        receipt = await call.write(update)
        await call.server.read_barrier()
        stored = call.server.state.tokens.get(accessor_id)
        view = stored and opened_view(call, stored)
        return json_reply(view, {"X-Nomad-Index": str(receipt.index)})
    ttl_ns, expiry_ns = _lifetime(asked, call.server.clock.time_ns())
    ids = str(uuid.uuid4()), str(uuid.uuid4())
    token = Token(
        *ids,
        asked.name,
        asked.type,
        asked.policies,
        asked.is_global,
        ttl_ns,
        expiry_ns,
        unix_user=asked.unix_user,
        roles=roles,
    )
    return created(call, token, await call.write(commands.CreateToken(token)))


def _role_ids(state: State, links: tuple[Link, ...]) -> tuple[str, ...]:
    ids = []
    for link in links:
        if (role := state.roles.get(link.id) if link.id else state.role_named(link.name)) is None:
            raise invalid(f"cannot find role {quoted(link.id or link.name)}")
        ids.append(role.id)
    return tuple(dict.fromkeys(ids))


def _read_token(body: bytes) -> _TokenRequest:
    asked, errors = _TOKEN.decode(body), Findings()
    errors.check("Name", label_fault(asked.name) if asked.name else None)
    errors.check("UnixUser", user_fault(asked.unix_user) if asked.unix_user else None)
    if asked.unix_user and asked.type == "management":
        errors.add("UnixUser", "a management token could make itself another; tie a client token")
    if len(asked.roles) > MAX_POLICIES_OF_TOKEN:
        errors.add("Roles", f"the limit is {MAX_POLICIES_OF_TOKEN}")
    if asked.type == "management" and (asked.policies or asked.roles):
        errors.add("Policies", "management token cannot be associated with policies or roles")
    if asked.type == "client" and not (asked.policies or asked.roles):
        errors.add("Policies", "client token missing policies or roles")
    if len(asked.policies) > MAX_POLICIES_OF_TOKEN:
        errors.add("Policies", f"the limit is {MAX_POLICIES_OF_TOKEN}")
    for position, name in enumerate(asked.policies):
        errors.check(f"Policies[{position}]", name_fault(name))
    errors.refuse_if_any()
    return asked


def _check_same_lifetime(asked: _TokenRequest, token: Token) -> None:
    """Refuses an update that changes a token's lifetime. It may repeat it, as clients do."""
    ttl_ns, expiry_ns = _lifetime(asked, 0)
    if ttl_ns not in (0, token.ttl_ns) or (expiry_ns and abs(expiry_ns - token.expiry_ns) >= SECOND):
        raise invalid("cannot update a token's expiration: create a new token, and delete this one")


def _lifetime(asked: _TokenRequest, now_ns: int) -> tuple[int, int]:
    """Returns the TTL or the expiry time that was asked for, and 0 for the other."""
    ttl = asked.expiration_ttl
    try:
        ttl_ns = ttl if isinstance(ttl, int) else 0 if ttl in ("", "0s") else round(duration_s(ttl) * SECOND)
        expiry_ns = round(asked.expiration_time.timestamp() * 10**6) * 1000 if asked.expiration_time else None
    except (ValueError, OverflowError) as error:
        raise invalid(f"ExpirationTTL: {error}") from None
    if not 0 <= ttl_ns < 2**62:
        raise invalid("ExpirationTTL: must be positive, and less than 146 years")
    if expiry_ns is not None and not now_ns < expiry_ns < 2**63:
        raise invalid("ExpirationTime: must be in the future, and before the year 2262")
    return (0, expiry_ns) if expiry_ns else (ttl_ns, 0)


def created(call: Call, token: Token, receipt: commands.Receipt) -> web.Response:
    (create_time, expiry_ns), index = receipt.stamps, receipt.index
    token = replace(
        token, create_time=create_time, expiry_ns=expiry_ns, create_index=index, modify_index=index
    )
    return json_reply(token_view(call.server.state, token), {"X-Nomad-Index": str(index)})


def opened_view(call: Call, token: Token) -> Json:
    return token_view(call.server.state, call.server.opened(token))


async def delete_token(call: Call) -> web.Response:
    return write_reply(await call.write(commands.DeleteToken(call.id)))


@takes(_PolicyRequest)
async def put_policy(call: Call) -> web.Response:
    asked, errors = await call.body(_POLICY.decode), Findings()
    is_as_in_path = asked.name in ("", call.id)
    errors.check("Name", name_fault(call.id) if is_as_in_path else "is not the one in the path")
    errors.check("Description", description_fault(asked.description))
    to = asked.job_acl if asked.job_acl != JobAcl() else None
    if to and (not to.namespace or (to.group and not to.job_id) or (to.task and not to.group)):
        errors.add("JobACL", "a Task needs its Group, a Group needs its JobID, and a JobID its Namespace")
    errors.refuse_if_any()
    read = await asyncio.to_thread(read_rules, asked.rules)
    grants = tuple(each for each in read if each.scope != "host_volume")  # which an older server cannot read
    policy = Policy(call.id, asked.description, asked.rules, grants, to)
    return write_reply(await call.write(commands.PutPolicy(policy)))


def name_fault(name: str) -> str | None:
    return None if _POLICY_NAME.fullmatch(name) else 'must be 1 to 128 letters, digits, "-" or "_"'


def description_fault(text: str) -> str | None:
    is_long = len(text) > MAX_DESCRIPTION_CHARS
    return f"is longer than the limit of {MAX_DESCRIPTION_CHARS} characters" if is_long else None


async def delete_policy(call: Call) -> web.Response:
    return write_reply(await call.write(commands.DeletePolicy(call.id)))


def list_tokens(call: Call, state: State) -> Reading:
    stub = partial(token_stub, state)
    listing = list_by_name(lambda s: s.tokens, call.text("prefix"), lambda t: t.accessor_id, stub)
    return whole_table(state, "acl", listing)


def get_token(call: Call, state: State) -> Reading:
    token = state.tokens.get(call.id)
    view = opened_view(call, token) if token else NotFound("ACL token not found")
    return whole_table(state, "acl", view)


def get_own_token(call: Call, state: State) -> Reading:
    return whole_table(state, "acl", opened_view(call, own_token(call)))


def list_policies(call: Call, state: State) -> Reading:
    listing = list_by_name(lambda s: s.policies, call.text("prefix"), lambda p: p.name, policy_stub)
    listing.keep = lambda policy: _may_read_policy(call, policy.name)
    return whole_table(state, "acl", listing)


def list_own_policies(call: Call, state: State) -> Reading:
    own = filter(None, map(state.policies.get, _own_policies(call)))
    return whole_table(state, "acl", Rows(list(own), policy_stub))


def get_policy(call: Call, state: State) -> Reading:
    policy = state.policies.get(call.id)
    return whole_table(state, "acl", policy_view(policy) if policy else NotFound("ACL policy not found"))


def own_token(call: Call) -> Token:
    if call.rights.token is None and call.secret:
        raise denied()  # it is a node's, or a task's
    return call.rights.token or _NOBODY


def _own_policies(call: Call) -> tuple[str, ...]:
    if workload := call.rights.workload:
        return tuple(each.name for each in policies_of(call.server.state, workload))
    return call.server.state.policy_names_of(own_token(call))


def _may_read_policy(call: Call, name: str) -> bool:
    return call.rights.is_management or name in _own_policies(call)


OWN_POLICY = Permission(lambda call: _may_read_policy(call, call.id))
OWN_TOKEN = Permission(lambda call: call.rights.is_management or own_token(call).accessor_id == call.id)
