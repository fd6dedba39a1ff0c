"""Replaces the whole state through the log, so that every server does so at the same point.

The new state arrives in pieces and is built on the side, a little in each command. The last command
only swaps it in. Until then the old state serves, and stays if the rest never comes. The feature
level and the data keys stay those of the cluster: the new state arrives sealed under them.
"""

from corral.fsm.commands import FinishRestore, FormatError, Receipt, Refused, StageRestore
from corral.fsm.handlers.keys import require_key
from corral.fsm.store.holders import holders
from corral.fsm.store.schema import topics_above
from corral.fsm.store.snapshot import Incoming
from corral.fsm.store.state import ACL_TABLES, Restoring, State
from corral.fsm.store.transaction import Transaction


def stage_restore(txn: Transaction, command: StageRestore) -> Receipt:
    if command.offset == 0:
        txn.state.incoming = Incoming(command.restore_id, txn.now_ns)
    incoming = _arriving(txn.state, command.restore_id, command.offset)
    txn.state.incoming = None  # half fed, it would be of no further use
    try:
        incoming.feed(command.data)
    except FormatError as error:
        raise Refused("invalid", str(error)) from error
    txn.state.incoming = incoming
    return Receipt(txn.index)


def finish_restore(txn: Transaction, command: FinishRestore) -> Receipt:
    state = txn.state
    incoming = _arriving(state, command.restore_id, command.size)
    state.incoming = None
    if command.size is None:
        return Receipt(txn.index)
    try:
        restored = incoming.finish()
    except FormatError as error:
        raise Refused("invalid", str(error)) from error

    for holder in holders(restored):
        require_key(state, holder.sealed)

    txn.index = max(state.index, restored.index) + 1
    restored.epoch = restored.restored_index = txn.index
    newer = topics_above(state.feature_level)
    restored.table_index.update((name, txn.index) for name in restored.table_index.keys() - newer)
    restored.requests = state.requests  # or a retry of this very command would not be known for one
    restored.feature_level, restored.data_keys = state.feature_level, state.data_keys
    restored.sealed_index, restored.failures = state.sealed_index, state.failures
    restored.cluster_id = restored.cluster_id or state.cluster_id
    if not restored.bootstrap_index:  # or whoever came first could bootstrap the cluster, and own it
        vars(restored).update((name, state.table(name)) for name in ACL_TABLES)
        restored.bootstrap_index = state.bootstrap_index
    restored.one_time_tokens = state.one_time_tokens  # or one that was spent would work again
    for lock in state.locks.values():  # whose holders carry on
        restored.locks.put(lock)
    for key in state.signing_keys.values():  # tasks that run on hold what these have signed
        restored.signing_keys.put(key)
    state.become(restored)
    txn.effects.restored = True
    return Receipt(txn.index)


def _arriving(state: State, restore_id: bytes, size: int | None) -> Restoring:
    incoming = state.incoming
    if incoming is None or incoming.restore_id != restore_id or size not in (None, incoming.size):
        raise Refused(
            "conflict", "this restore was given up, or another has begun since. Nothing was changed"
        )
    return incoming
