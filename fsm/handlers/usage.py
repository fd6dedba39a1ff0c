"""Records what each allocation used, once it has ended for good, in bounded space."""

from msgspec.structs import replace

from corral.fsm.levels import USAGE_LEVEL
from corral.fsm.records.usage import UsageRecord
from corral.fsm.resources.fit import Capacity
from corral.fsm.store.schema import Table
from corral.fsm.store.transaction import Transaction
from corral.fsm.usage import usage_of

# Every server must hold to the same numbers, so only a new feature level may change them.
MAX_JOB_RECORDS = 50_000  # beyond them, the oldest are merged by team and user
MAX_TEAM_RECORDS = 50_000  # beyond them, the oldest are dropped


def record_usage(txn: Transaction) -> None:
    if txn.state.feature_level < USAGE_LEVEL:
        return
    state, jobs, teams = txn.state, txn.state.job_usage, txn.state.team_usage
    gone = {node.id: Capacity.of(node) for node in txn.effects.deleted_nodes}
    for alloc in txn.settled_allocs:
        node = state.capacity.get(alloc.node_id) or gone.get(alloc.node_id)
        _add(txn, jobs, usage_of(alloc, node, txn.now_ns))
    while len(jobs) > MAX_JOB_RECORDS:
        key, oldest = jobs.peekitem(0)
        txn.delete(jobs, key)
        _add(txn, teams, replace(oldest, job_id=""))
    while len(teams) > MAX_TEAM_RECORDS:
        txn.delete(teams, teams.peekitem(0)[0])


def _add(txn: Transaction, table: Table[tuple[str, str], UsageRecord], record: UsageRecord) -> None:
    earlier = table.get(record.key)
    txn.put(table, earlier.plus(record) if earlier else record)
