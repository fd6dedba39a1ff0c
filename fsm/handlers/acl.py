"""Tokens, roles and policies. A secret comes in the command, since what apply derives could be guessed."""

from collections.abc import Collection

from msgspec.structs import replace

from corral.fsm.commands import (
    BootstrapAcl,
    CreateToken,
    DeletePolicy,
    DeleteRole,
    DeleteToken,
    PutPolicy,
    PutRole,
    Receipt,
    Refused,
    UpdateToken,
)
from corral.fsm.handlers.keys import require_key
from corral.fsm.records.acl import Token
from corral.fsm.store.transaction import Transaction

MAX_ROLES = 10_000
MAX_LOGINS_OF_SUBJECT = 1000


def bootstrap(txn: Transaction, command: BootstrapAcl) -> Receipt:
    if (done := txn.state.bootstrap_index) not in (0, command.reset_index):
        raise Refused("invalid", f"ACL bootstrap already done (reset index: {done})")
    receipt = create_token(txn, CreateToken(command.token))
    txn.state.bootstrap_index = txn.index
    return receipt


def create_token(txn: Transaction, command: CreateToken) -> Receipt:
    token, state = command.token, txn.state
    if token.accessor_id in state.tokens or state.token_with(token.digest):
        raise Refused("conflict", "another token has that secret")
    require_key(state, token.sealed)
    if token.auth_method:
        earlier = state.tokens.where("login", (token.auth_method, token.subject))
        if (
            len(earlier) >= MAX_LOGINS_OF_SUBJECT
        ):  # so one user can neither fill the table nor keep others out
            txn.delete(state.tokens, min(earlier, key=lambda each: each.create_index).accessor_id)
    expiry_ns = min(txn.now_ns + token.ttl_ns, 2**63 - 1) if token.ttl_ns else token.expiry_ns
    txn.put(state.tokens, replace(token, expiry_ns=expiry_ns, create_time=txn.now_ns))
    return Receipt(txn.index, stamps=(txn.now_ns, expiry_ns))


def update_token(txn: Transaction, command: UpdateToken) -> Receipt:
    old = known_token(txn, command.accessor_id)
    if old.unix_user and command.type == "management":
        raise Refused("invalid", "a token that is tied to a Unix user cannot become a management token")
    new = replace(old, name=command.name, type=command.type, policies=command.policies, roles=command.roles)
    txn.put(txn.state.tokens, new)
    return Receipt(txn.index)


def delete_token(txn: Transaction, command: DeleteToken) -> Receipt:
    txn.delete(txn.state.tokens, known_token(txn, command.accessor_id).accessor_id)
    return Receipt(txn.index)


def put_policy(txn: Transaction, command: PutPolicy) -> Receipt:
    txn.put(txn.state.policies, command.policy)
    return Receipt(txn.index)


def delete_policy(txn: Transaction, command: DeletePolicy) -> Receipt:
    if command.name not in txn.state.policies:
        raise Refused("not-found", "ACL policy not found")
    txn.delete(txn.state.policies, command.name)
    return Receipt(txn.index)


def put_role(txn: Transaction, command: PutRole) -> Receipt:
    role, state = command.role, txn.state
    old = state.roles.get(role.id)
    if command.must_exist and old is None:
        raise Refused("invalid", f"cannot find role {role.id}")
    if (namesake := state.role_named(role.name)) and namesake.id != role.id:
        raise Refused("invalid", f"role with name {role.name} already exists")
    for name in role.policies:
        if name not in state.policies:
            raise Refused("invalid", f"cannot find policy {name}")
    require_room(state.roles, role.id, MAX_ROLES, "roles")
    txn.put(state.roles, role)
    return Receipt(txn.index, stamps=(old.create_index if old else txn.index,))


def delete_role(txn: Transaction, command: DeleteRole) -> Receipt:
    if command.id not in txn.state.roles:
        raise Refused("not-found", "ACL role not found")
    txn.delete(txn.state.roles, command.id)
    return Receipt(txn.index)


def require_room(keys: Collection[str], key: str, most: int, what: str) -> None:
    if key not in keys and len(keys) >= most:
        raise Refused("invalid", f"the cluster has its limit of {most} {what}: delete one first")


def known_token(txn: Transaction, accessor_id: str) -> Token:
    if (token := txn.state.tokens.get(accessor_id)) is None:
        raise Refused("not-found", "ACL token not found")
    return token
