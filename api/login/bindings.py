"""Turns a user's claims into a token, by a method's claim mappings and binding rules."""

import asyncio
import json
import re
import uuid
from collections.abc import Collection, Mapping

from corral.api.filters.row_filter import RowFilter, TooCostly
from corral.config.plain_text import printable
from corral.config.wording import quoted
from corral.fsm.commands import Refused
from corral.fsm.records.acl import Token
from corral.fsm.records.login import AuthConfig, AuthMethod, BindingRule
from corral.fsm.store.state import State
from corral.jobspec.decoding import Json
from corral.jobspec.filters.syntax import Expression, parse
from corral.jobspec.findings import invalid

METHOD_VARIABLES = "auth_method_type", "auth_method_name"
MAX_NAME_CHARS = 256

_VARIABLE = re.compile(r"\$\{\s*([\w.-]+)\s*\}")


async def token_for(state: State, method: AuthMethod, claims: Json) -> Token:
    """Returns a new token with all that the matching rules bind.

    Raises Refused if that is nothing, or if it might lack a policy that would limit the others.
    """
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
    if not is_management:
        for rule in rules:
            _check_name(state, method.config, rule, values, bound)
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
        await _holds(_parsed(selector), {"value": {}, "list": {}})
    except Refused as refused:
        return refused.message
    return None


async def _selects(rule: BindingRule, identity: Json) -> bool:
    await asyncio.sleep(0)  # a method may have thousands
    try:
        selector = _parsed(rule.selector)
    except Refused as refused:  # an import may have stored it, and what it binds may be a deny
        raise invalid(f"binding rule {rule.id} needs a new Selector. {refused.message}") from None
    try:
        return await _holds(selector, identity)
    except TooCostly as refused:
        raise invalid(f"binding rule {rule.id} needs a simpler Selector. {refused.message}") from None
    except Refused:  # it does not fit these claims
        return False


def _parsed(selector: str) -> Expression | None:
    return parse(selector) if selector.strip() else None


async def _holds(selector: Expression | None, identity: Json) -> bool:
    if selector is None:
        return True
    return bool([each async for each in RowFilter[Json](selector, dict).matching([identity])])


def _bound(rule: BindingRule, values: Mapping[str, str]) -> tuple[str, str]:
    """Returns the kind and the name. With a claim missing there is none, as the rest may name another."""
    is_whole = all(values.get(each) for each in _VARIABLE.findall(rule.bind_name))
    return rule.bind_type, _filled(rule.bind_name, values) if is_whole else ""


def _check_name(
    state: State,
    config: AuthConfig,
    rule: BindingRule,
    values: Mapping[str, str],
    bound: Collection[tuple[str, str]],
) -> None:
    """Refuses a login for which Nomad would bind the rest of a name, or would fail to fill it in.

    To bind the rest might grant what was not meant, and to pass over it might drop a deny.
    """
    kind, rest = rule.bind_type, _filled(rule.bind_name, values)
    for variable in _VARIABLE.findall(rule.bind_name):
        if values.get(variable):
            continue
        subject = f"binding rule {rule.id} needs {variable}"
        if variable.removeprefix("value.") not in config.claim_mappings.values():
            raise invalid(f"{subject}, which the auth method does not map. Add it to ClaimMappings")
        exists = rest in state.policies if kind == "policy" else state.role_named(rest)
        if exists and (kind, rest) not in bound:
            raise invalid(
                f"{subject}, whose claim is missing or empty, and without it names the {kind} "
                f"{quoted(rest)}. Have the provider send the claim, or give the rule a Selector that needs it"
            )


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
