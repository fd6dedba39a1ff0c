"""The records that hold a secret: variables, tokens, nodes, signing keys and auth methods."""

from collections.abc import Iterator
from typing import Any, TypeVar

from msgspec.structs import replace

from corral.fsm.commands import HolderName
from corral.fsm.records.acl import Token
from corral.fsm.records.identity import SigningKey
from corral.fsm.records.login import AuthMethod
from corral.fsm.records.node import Node
from corral.fsm.records.secret import Sealed
from corral.fsm.records.variable import Variable
from corral.fsm.store.schema import Table
from corral.fsm.store.state import ACL_TABLES, State

Holder = Variable | Token | Node | SigningKey | AuthMethod
H = TypeVar("H", bound=Holder)


def holders(state: State) -> Iterator[Holder]:
    """Yields every record that holds a secret. Use it up before the next write."""
    yield from map(state.variables.__getitem__, state.variables)  # far quicker than a sorted table's `values`
    yield from map(state.tokens.__getitem__, state.tokens)
    yield from map(state.nodes.__getitem__, state.nodes)
    yield from state.signing_keys.values()
    yield from state.auth_methods.values()


def name_of(holder: Holder) -> HolderName:
    if isinstance(holder, Variable):
        return "variable", *holder.key
    if isinstance(holder, SigningKey):
        return "signing key", "", holder.id
    if isinstance(holder, AuthMethod):
        return "auth method", "", holder.name
    return ("token", "", holder.accessor_id) if isinstance(holder, Token) else ("node", "", holder.id)


def describe(holder: Holder) -> str:
    return " ".join(filter(None, name_of(holder)))


def find(state: State, name: HolderName) -> Holder | None:
    kind, namespace, key = name
    if kind == "variable":
        return state.variables.get((namespace, key))
    if kind == "signing key":
        return state.signing_keys.get(key)
    if kind == "auth method":
        return state.auth_methods.get(key)
    return state.tokens.get(key) if kind == "token" else state.nodes.get(key)


def with_sealed(holder: H, sealed: Sealed) -> H:
    """Returns the record with this in place of its secret, be that in clear or sealed."""
    if isinstance(holder, Variable):
        return replace(holder, items={}, sealed=sealed)
    if isinstance(holder, SigningKey):
        return replace(holder, private_key="", sealed=sealed)
    if isinstance(holder, AuthMethod):
        return replace(holder, client_secret="", sealed=sealed)
    return replace(holder, secret_id="", secret_digest=holder.digest, sealed=sealed)


def put(state: State, holder: Holder) -> None:
    """Replaces the record of the same name, from which it may differ only in how its secret is stored."""
    if isinstance(holder, Variable):
        state.variables.put(holder)
    elif isinstance(holder, Token):
        state.tokens.put(holder)
    elif isinstance(holder, SigningKey):
        state.signing_keys.put(holder)
    elif isinstance(holder, AuthMethod):
        state.auth_methods.put(holder)
    else:
        state.nodes[holder.id] = holder


def drop_secrets(state: State) -> None:
    """Takes variables, access control, private keys and the nodes' secrets out of an archive's state."""
    for table in map(state.table, ("variables", "locks", *ACL_TABLES)):
        setattr(state, table.schema.name, Table[Any, Any](table.schema))
    state.bootstrap_index = 0
    for key in list(state.signing_keys.values()):  # the public half still vouches for the tasks that run
        put(state, replace(key, private_key="", can_sign=False, sealed=None))
    for node in list(state.nodes.values()):
        # Its agent is still known by the digest. Since it is not this run, it registers its secret again.
        run_id = node.run_id and "restored"
        put(state, replace(node, secret_id="", secret_digest=node.digest, sealed=None, run_id=run_id))
