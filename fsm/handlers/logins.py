"""Auth methods, binding rules and one-time tokens."""

from typing import TypeVar

from msgspec.structs import replace

from corral.fsm import commands
from corral.fsm.commands import Receipt, Refused
from corral.fsm.handlers.acl import known_token, require_room
from corral.fsm.handlers.keys import require_key
from corral.fsm.records.acl import OneTimeToken
from corral.fsm.records.base import MINUTE
from corral.fsm.records.login import AuthMethod, BindingRule
from corral.fsm.store.schema import Table
from corral.fsm.store.transaction import Transaction

ONE_TIME_TTL_NS = 10 * MINUTE
MAX_AUTH_METHODS = 100
MAX_BINDING_RULES = 10_000

R = TypeVar("R", AuthMethod, BindingRule)


def put_auth_method(txn: Transaction, command: commands.PutAuthMethod) -> Receipt:
    method, methods = command.method, txn.state.auth_methods
    require_room(methods, method.name, MAX_AUTH_METHODS, "auth methods")
    require_key(txn.state, method.sealed)
    for other in methods.values():
        if method.is_default and other.is_default and other.name != method.name:
            raise Refused("invalid", f"default method already exists: {other.name}")
    return _put_with_times(txn, methods, method)


def delete_auth_method(txn: Transaction, command: commands.DeleteAuthMethod) -> Receipt:
    if command.name not in txn.state.auth_methods:
        raise Refused("not-found", "ACL auth method not found")
    txn.delete(txn.state.auth_methods, command.name)
    return Receipt(txn.index)


def put_binding_rule(txn: Transaction, command: commands.PutBindingRule) -> Receipt:
    rule, rules = command.rule, txn.state.binding_rules
    if command.must_exist and rule.id not in rules:
        raise Refused("invalid", f"cannot find binding rule {rule.id}")
    if rule.auth_method not in txn.state.auth_methods:
        raise Refused("invalid", f"ACL auth method {rule.auth_method} not found")
    require_room(rules, rule.id, MAX_BINDING_RULES, "binding rules")
    return _put_with_times(txn, rules, rule)


def delete_binding_rule(txn: Transaction, command: commands.DeleteBindingRule) -> Receipt:
    if command.id not in txn.state.binding_rules:
        raise Refused("not-found", "ACL binding rule not found")
    txn.delete(txn.state.binding_rules, command.id)
    return Receipt(txn.index)


def _put_with_times(txn: Transaction, table: Table[str, R], record: R) -> Receipt:
    old = table.get(table.schema.key(record))
    create_time = old.create_time if old else txn.now_ns
    txn.put(table, replace(record, create_time=create_time, modify_time=txn.now_ns))
    return Receipt(txn.index, stamps=(old.create_index if old else txn.index, create_time, txn.now_ns))


def create_one_time_token(txn: Transaction, command: commands.CreateOneTimeToken) -> Receipt:
    """Replaces the token's earlier one, so there are never more of these than tokens."""
    known_token(txn, command.accessor_id)
    expiry_ns = txn.now_ns + ONE_TIME_TTL_NS
    txn.put(txn.state.one_time_tokens, OneTimeToken(command.accessor_id, command.digest, expiry_ns))
    return Receipt(txn.index, stamps=(expiry_ns,))


def spend_one_time_token(txn: Transaction, command: commands.SpendOneTimeToken) -> Receipt:
    held = txn.state.one_time_tokens.get(command.accessor_id)
    if held is None or held.digest != command.digest or held.has_expired(txn.now_ns):
        raise Refused("forbidden", "Permission denied")
    txn.delete(txn.state.one_time_tokens, command.accessor_id)
    return Receipt(txn.index)
