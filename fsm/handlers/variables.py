"""Writes and deletes variables, with compare-and-set and with locks."""

from msgspec.structs import replace

from corral.fsm.commands import (
    AcquireLock,
    DeleteVariable,
    ExpireLock,
    PutVariable,
    Receipt,
    Refused,
    ReleaseLock,
    RenewLock,
)
from corral.fsm.handlers.keys import require_key
from corral.fsm.records.variable import Lock, Variable, VariableKey
from corral.fsm.store.transaction import Transaction

LOCKED = "attempting to modify locked variable"
NOT_LOCKED = "variable doesn't hold a lock"


def put_variable(txn: Transaction, command: PutVariable) -> Receipt:
    new = command.variable
    _require_namespace(txn, new)
    _compare(txn.state.variables.get(new.key), command.cas)
    if _lock_if_holder(txn, new.key, command.lock_id) is None and command.lock_id:
        raise Refused("invalid", f"{NOT_LOCKED}: acquire it, or write without Lock")
    return _store(txn, new)


def delete_variable(txn: Transaction, command: DeleteVariable) -> Receipt:
    old = txn.state.variables.get(command.key)
    _compare(old, command.cas)
    if old is None:
        raise Refused("not-found", "variable not found")
    _lock_if_holder(txn, old.key, "")
    txn.delete(txn.state.variables, old.key)
    return Receipt(txn.index)


def acquire_lock(txn: Transaction, command: AcquireLock) -> Receipt:
    new = command.variable
    _require_namespace(txn, new)
    _lock_if_holder(txn, new.key, command.lock.id)
    receipt = _store(txn, txn.state.variables.get(new.key, new) if command.keeps_items else new)
    txn.put(txn.state.locks, command.lock)
    return receipt


def renew_lock(txn: Transaction, command: RenewLock) -> Receipt:
    txn.put(txn.state.locks, _held(txn, command.key, command.lock_id))
    return Receipt(txn.index)


def release_lock(txn: Transaction, command: ReleaseLock) -> Receipt:
    _free(txn, _held(txn, command.key, command.lock_id))
    return Receipt(txn.index)


def expire_lock(txn: Transaction, command: ExpireLock) -> Receipt:
    if (lock := txn.state.locks.get(command.key)) and lock.modify_index == command.modify_index:
        _free(txn, lock)
    return Receipt(txn.index)


def _store(txn: Transaction, new: Variable) -> Receipt:
    old = txn.state.variables.get(new.key)
    require_key(txn.state, new.sealed)
    created = (old.create_index, old.create_time) if old else (txn.index, txn.now_ns)
    txn.put(txn.state.variables, replace(new, create_time=created[1], modify_time=txn.now_ns))
    return Receipt(txn.index, stamps=(*created, txn.now_ns))


def _free(txn: Transaction, lock: Lock) -> None:
    txn.delete(txn.state.locks, lock.key)
    if variable := txn.state.variables.get(lock.key):  # a restore may have taken it from under its lock
        txn.put(txn.state.variables, variable)  # which wakes those who watch it


def _held(txn: Transaction, key: VariableKey, lock_id: str) -> Lock:
    if lock := _lock_if_holder(txn, key, lock_id):
        return lock
    if key in txn.state.variables:
        raise Refused("conflict", NOT_LOCKED)
    raise Refused("not-found", "variable doesn't exist")


def _lock_if_holder(txn: Transaction, key: VariableKey, lock_id: str) -> Lock | None:
    """Returns the variable's lock, if it has one. Raises Refused if that is another's."""
    if (lock := txn.state.locks.get(key)) and lock.id != lock_id:
        raise Refused("conflict", LOCKED)
    return lock


def _require_namespace(txn: Transaction, new: Variable) -> None:
    if new.namespace not in txn.state.namespaces:
        raise Refused("invalid", f'variable "{new.path}" is in nonexistent namespace "{new.namespace}"')


def _compare(old: Variable | None, expected: int | None) -> None:
    if expected not in (None, actual := old.modify_index if old else 0):
        raise Refused("conflict", f"the variable has ModifyIndex {actual}, and not {expected}")
