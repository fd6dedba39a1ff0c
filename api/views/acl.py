"""ACL policies, roles, tokens, auth methods and binding rules, as the API shows them."""

import base64
import hashlib
from typing import Any

import msgspec

from corral.api.views.fields import go_duration, moment, wire_fields
from corral.fsm.records.acl import Policy, Role, Token
from corral.fsm.records.login import AuthMethod, BindingRule
from corral.fsm.store.state import State

REDACTED = "redacted"


def policy_stub(policy: Policy) -> dict[str, Any]:
    to = policy.job_acl
    return {
        "Name": policy.name,
        "Description": policy.description,
        "JobACL": to and {"Namespace": to.namespace, "JobID": to.job_id, "Group": to.group, "Task": to.task},
        "Hash": _hash(policy.name, policy.description, policy.rules, to),
        "CreateIndex": policy.create_index,
        "ModifyIndex": policy.modify_index,
    }


def policy_view(policy: Policy) -> dict[str, Any]:
    return policy_stub(policy) | {"Rules": policy.rules}


def role_view(role: Role) -> dict[str, Any]:
    return wire_fields(role) | {
        "Policies": [{"Name": name} for name in role.policies],
        "Hash": _hash(role.name, role.description, role.policies),
    }


def token_stub(state: State, token: Token) -> dict[str, Any]:
    roles = [{"ID": each.id, "Name": each.name} for each in state.roles_of(token)]
    return {
        "AccessorID": token.accessor_id,
        "Name": token.name,
        "Type": token.type,
        "Policies": token.policies or None,
        "Roles": roles if token.roles else None,
        **({"AuthMethod": token.auth_method, "Subject": token.subject} if token.auth_method else {}),
        **({"UnixUser": token.unix_user} if token.unix_user else {}),
        "Global": token.is_global,
        "Hash": _hash(token.name, token.type, token.policies, *token.roles),
        "CreateTime": moment(token.create_time),
        "ExpirationTime": moment(token.expiry_ns) if token.expiry_ns else None,
        "CreateIndex": token.create_index,
        "ModifyIndex": token.modify_index,
    }


def token_view(state: State, token: Token) -> dict[str, Any]:
    return token_stub(state, token) | {
        "SecretID": token.secret_id,
        "ExpirationTTL": go_duration(token.ttl_ns),
    }


def auth_method_stub(method: AuthMethod) -> dict[str, Any]:
    """Shows what anyone may know."""
    return {
        "Name": method.name,
        "Type": method.type,
        "Default": method.is_default,
        "Hash": _hash(method.name, method.modify_index),
        "CreateIndex": method.create_index,
        "ModifyIndex": method.modify_index,
    }


def auth_method_view(method: AuthMethod) -> dict[str, Any]:
    config = {
        name: None if value in ((), {}) else value for name, value in wire_fields(method.config).items()
    }
    return auth_method_stub(method) | {
        "TokenLocality": method.token_locality,
        "TokenNameFormat": method.token_name_format,
        "MaxTokenTTL": go_duration(method.max_token_ttl),
        "Config": {
            **config,
            **{name: go_duration(each) for name, each in wire_fields(method.leeways).items()},
            "OIDCClientSecret": REDACTED if method.has_client_secret else "",
            "OIDCClientAssertion": None,
            "VerboseLogging": False,
        },
        "CreateTime": moment(method.create_time),
        "ModifyTime": moment(method.modify_time),
    }


def binding_rule_stub(rule: BindingRule) -> dict[str, Any]:
    return {
        "ID": rule.id,
        "Description": rule.description,
        "AuthMethod": rule.auth_method,
        "Hash": _hash(rule.auth_method, rule.selector, rule.bind_type, rule.bind_name, rule.description),
        "CreateIndex": rule.create_index,
        "ModifyIndex": rule.modify_index,
    }


def binding_rule_view(rule: BindingRule) -> dict[str, Any]:
    times = {"CreateTime": moment(rule.create_time), "ModifyTime": moment(rule.modify_time)}
    return wire_fields(rule) | binding_rule_stub(rule) | times


def _hash(*parts: object) -> str:
    return base64.b64encode(hashlib.sha256(msgspec.msgpack.encode(parts)).digest()).decode()
