"""Deletes old evaluations, allocations, jobs and nodes, so that the state follows the work in hand."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from corral.fsm.commands import Collect, Cutoffs, FinishRestore
from corral.fsm.handlers import garbage
from corral.fsm.records.base import HOUR, SECOND
from corral.fsm.records.job import JobKey, JobSummary
from corral.fsm.store.schema import SCHEMAS, Table, kept_for_ever
from corral.fsm.store.state import State
from corral.server.faults import Faults
from corral.server.io.clock import Clock
from corral.server.leader.controller import WriteCommand

LONGEST_PERIOD_S = 300.0
DELETES_PER_WRITE = 1000
JOBS_PER_WRITE = 50  # apply looks at all the allocations of each
ABANDONED_RESTORE_NS = HOUR

T = TypeVar("T")


@dataclass(frozen=True)
class Retention:
    """Seconds that each is kept after its last change, once nothing needs it."""

    history_s: float = 3600.0  # evaluations and allocations
    job_s: float = 4 * 3600.0
    node_s: float = 24 * 3600.0
    failed_s: float = 0.0  # a batch job with failures, and its allocations, if that is longer


async def collect(
    state: State, write: WriteCommand, now_ns: int, retention: Retention, faults: Faults
) -> None:
    """Makes one pass, in slices. Jobs go first and nodes last, as each step can free records for the next."""
    ages_s = retention.history_s, retention.job_s, retention.node_s
    cutoffs = Cutoffs(*(max(0, now_ns - round(age_s * SECOND)) for age_s in ages_s))
    failed_ns = max(0, now_ns - round(retention.failed_s * SECOND))
    of_failures = cutoffs
    if retention.failed_s:
        of_failures = Cutoffs(
            min(cutoffs.history_ns, failed_ns), min(cutoffs.job_ns, failed_ns), cutoffs.node_ns
        )

    def cutoffs_of(key: JobKey) -> Cutoffs:
        return of_failures if _has_failures(state, key) else cutoffs

    async def sweep(
        records: Iterable[T],
        is_garbage: Callable[[T], bool],
        command: Callable[[list[T]], Collect],
        most: int = DELETES_PER_WRITE,
    ) -> None:
        found: list[T] = []
        for looks, record in enumerate(records, 1):
            try:
                if is_garbage(record):
                    found.append(record)
            except Exception:
                faults.report("collector")
            if len(found) == most:
                await write(command(found))
                found = []
            elif looks % (2 * most) == 0:
                await asyncio.sleep(0)
        if found:
            await write(command(found))

    async def sweep_table(table: Table[Any, Any]) -> None:
        schema = table.schema
        await sweep(
            list(table.values()),
            lambda record: schema.is_garbage(record, cutoffs.history_ns),
            lambda records: Collect(cutoffs, keys=tuple(map(schema.key, records)), table=schema.name),
        )

    await sweep(
        list(state.summaries),
        lambda key: (
            garbage.job_is_garbage(state, key, cutoffs_of(key)) and not _has_tag(state.summaries[key])
        ),
        lambda keys: Collect(cutoffs, jobs=tuple(keys)),
        JOBS_PER_WRITE,
    )
    await sweep(
        state.evals.frozen(),
        lambda evaluation: garbage.eval_is_garbage(evaluation, cutoffs),
        lambda evals: Collect(cutoffs, eval_ids=tuple(each.id for each in evals)),
    )
    await sweep(
        state.deployments.frozen(),
        lambda deployment: garbage.deployment_is_garbage(state, deployment, cutoffs),
        lambda deployments: Collect(cutoffs, deployment_ids=tuple(each.id for each in deployments)),
    )
    await sweep(
        state.allocs.frozen(),
        lambda alloc: garbage.alloc_is_garbage(state, alloc, cutoffs_of(alloc.job.key)),
        lambda allocs: Collect(cutoffs, alloc_ids=tuple(each.id for each in allocs)),
    )
    for name, schema in SCHEMAS.items():
        if schema.is_garbage is not kept_for_ever:
            await sweep_table(state.table(name))
    await sweep(
        list(state.nodes.values()),
        lambda node: garbage.node_is_garbage(state, node, cutoffs),
        lambda nodes: Collect(cutoffs, node_ids=tuple(each.id for each in nodes)),
    )


def _has_failures(state: State, key: JobKey) -> bool:
    """Whether it is a batch job whose logs its owner may want to read, or that may be retried."""
    if (job := state.job(key)) is None or job.type != "batch":
        return False
    summary = state.summaries[key]
    return summary.run.outcome == "failed" or any(group.failed for group in summary.summary.values())


def _has_tag(summary: JobSummary) -> bool:
    """Whether a version has a tag, which says that it is to be kept."""
    return any(notes.tag for notes in summary.notes.values())


async def keep_collecting(
    state: State, write: WriteCommand, clock: Clock, retention: Retention, faults: Faults
) -> NoReturn:
    period_s = min(LONGEST_PERIOD_S, retention.history_s / 2, retention.job_s / 2, retention.node_s / 2)
    while True:
        # At once, as leaders may change often. But after a jump, what is new may look old.
        if clock.steady_for_s() >= retention.history_s:
            await collect(state, write, clock.time_ns(), retention, faults)
        if state.incoming is not None and clock.time_ns() - state.incoming.begun_ns > ABANDONED_RESTORE_NS:
            await write(FinishRestore(state.incoming.restore_id, size=None))
        await clock.sleep(period_s)
