"""Binding rules, which say what a login is given."""

import uuid
from typing import Literal

from aiohttp import web

from corral.api.call import Call
from corral.api.login.bindings import selector_fault, template_fault
from corral.api.openapi.bodies import takes
from corral.api.pages import list_by_name
from corral.api.reads import NotFound, Reading, whole_table
from corral.api.routes.acl import description_fault, name_fault
from corral.api.views.acl import binding_rule_stub, binding_rule_view
from corral.api.views.fields import stamped
from corral.fsm.commands import DeleteBindingRule, PutBindingRule
from corral.fsm.records.base import Record
from corral.fsm.records.login import BindingRule, BindType
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import Findings, invalid
from corral.web.replies import json_reply, write_reply


class _RuleRequest(Record, frozen=True):
    id: str = ""
    auth_method: str = ""
    bind_type: BindType | Literal[""] = ""
    bind_name: str = ""
    selector: str = ""
    description: str = ""


_RULE = Decoder(_RuleRequest, ignored=())


@takes(_RuleRequest)
async def put(call: Call) -> web.Response:
    asked = await call.body(_RULE.decode)
    if call.id and asked.id not in ("", call.id):
        raise invalid("ID: is not the one in the path")
    old = call.server.state.binding_rules.get(known_id := call.id or asked.id)
    if known_id and old is None:
        raise invalid(f"cannot find binding rule {known_id}")
    rule, errors = _merged(asked, old), Findings()
    errors.check("AuthMethod", name_fault(rule.auth_method))
    if old and old.auth_method != rule.auth_method:
        errors.add("AuthMethod", "cannot be changed: create a new rule, and delete this one")
    if (rule.bind_type == "management") == bool(rule.bind_name):
        errors.add("BindName", "should be empty for management" if rule.bind_name else "is missing")
    errors.check("BindName", template_fault(rule.bind_name))
    errors.check("Selector", await selector_fault(rule.selector))
    errors.check("Description", description_fault(rule.description))
    errors.refuse_if_any()
    receipt = await call.write(PutBindingRule(rule, must_exist=old is not None))
    return json_reply(binding_rule_view(stamped(rule, receipt)), {"X-Nomad-Index": str(receipt.index)})


def _merged(asked: _RuleRequest, old: BindingRule | None) -> BindingRule:
    """As in Nomad, an update keeps what it leaves out, but for the selector."""
    if not (bind_type := asked.bind_type or (old and old.bind_type)):
        raise invalid('BindType: must be "role", "policy" or "management"')
    old = old or BindingRule(str(uuid.uuid4()), "", bind_type)
    return BindingRule(
        old.id,
        asked.auth_method or old.auth_method,
        bind_type,
        asked.bind_name or ("" if bind_type == "management" else old.bind_name),
        asked.selector,
        asked.description or old.description,
    )


async def delete(call: Call) -> web.Response:
    return write_reply(await call.write(DeleteBindingRule(call.id)))


def list_rules(call: Call, state: State) -> Reading:
    listing = list_by_name(
        lambda s: s.binding_rules, call.text("prefix"), lambda r: r.id, binding_rule_stub, binding_rule_view
    )
    return whole_table(state, "binding_rules", listing)


def get_rule(call: Call, state: State) -> Reading:
    rule = state.binding_rules.get(call.id)
    view = binding_rule_view(rule) if rule else NotFound("ACL binding rule not found")
    return whole_table(state, "binding_rules", view)
