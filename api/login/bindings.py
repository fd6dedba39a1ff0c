"""Turns a user's claims into a token, by a method's claim mappings and binding rules."""

import asyncio
import json
import re
import uuid
from collections.abc import Collection, Mapping

from corral.api.filters.row_filter import RowFilter
from corral.config.plain_text import printable
from corral.config.wording import quoted
from corral.fsm.commands import Refused
from corral.fsm.records.acl import Token
from corral.fsm.records.login import AuthConfig, AuthMethod, BindingRule
from corral.fsm.store.state import State
from corral.jobspec.decoding import Json
from corral.jobspec.filters.syntax import parse
from corral.jobspec.findings import invalid

METHOD_VARIABLES = "auth_method_type", "auth_method_name"
MAX_NAME_CHARS = 256

_VARIABLE = re.compile(r"\$\{\s*([\w.-]+)\s*\}")


async def token_for(state: State, method: AuthMethod, claims: Json) -> Token:
    """Returns a new token with all that the matching rules bind. Raises Refused if that is nothing."""
    identity = _identity(method.config, claims)
    values = {f"value.{name}": text for name, text in identity["value"].items()}
    rules = [
        each for each in state.binding_rules.where("method", method.name) if await _selects(each, identity)
    ]
    is_management = any(each.bind_type == "management" for each in rules)
    bound = set() if is_management else {_bound(each, values) for each in rules}
    policies = sorted(name for kind, name in bound if kind == "policy" and name in state.policies)
    roles = sorted(role.id for kind, name in bound if kind == "role" and (role := state.role_named(name)))
    if not (is_management or policies or roles):
        raise invalid("no role or policy bindings matched")
    values |= zip(METHOD_VARIABLES, (method.type, method.name), strict=True)
    return Token(
        str(uuid.uuid4()),
        str(uuid.uuid4()),
        printable(_filled(method.token_name_format, values))[:MAX_NAME_CHARS],
        "management" if is_management else "client",
        tuple(policies),
        is_global=method.token_locality == "global",
        ttl_ns=method.max_token_ttl,
        roles=tuple(roles),
        auth_method=method.name,
        subject=printable(str(claims.get("sub", "")))[:MAX_NAME_CHARS],
    )


def template_fault(template: str, others: Collection[str] = ()) -> str | None:
    """Checks a text that may hold `${value.NAME}`, and these other variables."""
    known = ", ".join(f"${{{each}}}" for each in ("value.NAME", *others))
    unknown = [
        each for each in _VARIABLE.findall(template) if not (each.startswith("value.") or each in others)
    ]
    if unknown or "${" in _VARIABLE.sub("", template):
        return f"{quoted(template)} may fill in only {known}"
    return f"is longer than {MAX_NAME_CHARS} characters" if len(template) > MAX_NAME_CHARS else None


async def selector_fault(selector: str) -> str | None:
    try:
        await _holds(selector, {"value": {}, "list": {}})
    except Refused as refused:
        return refused.message
    return None


async def _selects(rule: BindingRule, identity: Json) -> bool:
    await asyncio.sleep(0)  # a method may have thousands
    try:
        return await _holds(rule.selector, identity)
    except Refused:  # it does not fit these claims
        return False


async def _holds(selector: str, identity: Json) -> bool:
    if not selector.strip():
        return True
    return bool([each async for each in RowFilter[Json](parse(selector), dict).matching([identity])])


def _bound(rule: BindingRule, values: Mapping[str, str]) -> tuple[str, str]:
    """Returns the kind and the name. With a claim missing there is none, as the rest may name another."""
    is_whole = all(values.get(each) for each in _VARIABLE.findall(rule.bind_name))
    return rule.bind_type, _filled(rule.bind_name, values) if is_whole else ""


def _filled(template: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: values.get(found[1], ""), template)


def _identity(config: AuthConfig, claims: Json) -> Json:
    """Returns what selectors see: the mapped claims, as text."""
    identity: Json = {"value": {}, "list": {}}
    for path, name in config.claim_mappings.items():
        if (claim := _claim(claims, path)) is not None:
            identity["value"][name] = _as_text(path, claim)
    for path, name in config.list_claim_mappings.items():
        if (claim := _claim(claims, path)) is not None:
            items = claim if isinstance(claim, list) else [claim]
            identity["list"][name] = [_as_text(path, each) for each in items if each not in (None, "")]
    return identity


def _claim(claims: Json, path: str) -> object:
    """Finds a claim by its name, or by a JSON pointer."""
    if not path.startswith("/"):
        return claims.get(path)
    found: object = claims
    for step in path[1:].split("/"):
        members = {str(at): each for at, each in enumerate(found)} if isinstance(found, list) else found
        found = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    return found


def _as_text(path: str, claim: object) -> str:
    if isinstance(claim, list | dict):
        raise invalid(
            f"the claim {quoted(path)} is a list or an object, where the method maps a single value"
        )
    return claim if isinstance(claim, str) else json.dumps(claim)
