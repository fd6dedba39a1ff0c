"""`RetryJob`: the failed indexes of a batch job run again, and no other."""

import pytest
from msgspec.structs import replace

from corral.fsm.commands import (
    Collect,
    Cutoffs,
    ExpireAllocs,
    ExpireJob,
    Refusal,
    Refused,
    RetryJob,
    StopJob,
)
from corral.fsm.records.base import HOUR, SECOND
from corral.fsm.records.job import Dependency
from corral.fsm.records.policies import ReschedulePolicy
from support.builders import batch_group, batch_job, make_job, make_node
from support.machine import Machine


class Sweep(Machine):
    def __init__(self, *jobs):
        super().__init__(make_node("a"), make_node("b"))
        for job in jobs:
            self.run(job)

    def indexes(self, job="web"):
        return [alloc.index for alloc in self.live(job)]

    def end(self, status, *indexes, job="web"):
        for index in indexes:
            self.report(next(each for each in self.live(job) if each.index == index), status)
            self.schedule()

    def wait(self, seconds):
        self.now_ns += seconds * SECOND
        self.schedule()

    def retry(self, job="web"):
        self.do(RetryJob(("default", job)))
        self.schedule()

    def collect(self):
        self.do(Collect(Cutoffs(2**62, 0, 0), alloc_ids=tuple(self.state.allocs.by_id)))

    def outcome(self, job="web"):
        return self.summary(job).run.outcome


def test_only_the_failed_indexes_run_again_whatever_was_collected():
    sweep = Sweep(batch_job(batch_group(count=4)))
    sweep.end("complete", 0, 2)
    sweep.end("failed", 1, 3)
    sweep.collect()
    assert sweep.outcome() == "failed"

    sweep.retry()
    assert (sweep.indexes(), sweep.outcome(), sweep.summary().status) == ([1, 3], "", "running")
    sweep.end("complete", 1)
    sweep.end("failed", 3)
    sweep.collect()
    assert sweep.outcome() == "failed"

    sweep.retry()
    assert sweep.indexes() == [3]
    sweep.end("complete", 3)
    assert (sweep.outcome(), sweep.state.job(("default", "web")).version) == ("succeeded", 0)


def test_a_retried_index_waits_for_a_place_and_stops_none_that_runs():
    sweep = Sweep(batch_job(batch_group(count=5, parallelism=2)))
    sweep.end("failed", 0, 1)

    sweep.retry()
    seen = [sweep.indexes()]
    for index in (2, 0, 1, 3, 4):
        sweep.collect()
        sweep.end("complete", index)
        seen.append(sweep.indexes())

    assert seen == [[2, 3], [0, 3], [1, 3], [3, 4], [4], []]
    assert sweep.outcome() == "succeeded"


def test_the_backoff_limit_counts_anew_and_what_the_failure_stopped_runs_too():
    sweep = Sweep(batch_job(batch_group(count=3, backoff_limit=1)))
    sweep.end("complete", 2)
    for _ in range(2):
        sweep.end("failed", 0)
        sweep.wait(10)
        assert (sweep.indexes(), sweep.outcome()) == ([0, 1], "")
        sweep.end("failed", 0)
        assert (sweep.indexes(), sweep.outcome()) == ([], "failed")
        sweep.retry()
        assert sweep.indexes() == [0, 1]


def test_the_attempts_of_a_reschedule_block_count_anew():
    policy = ReschedulePolicy(attempts=1, interval=HOUR, delay=5 * SECOND, unlimited=False)
    sweep = Sweep(batch_job(batch_group(reschedule_policy=policy)))
    for _ in range(2):
        sweep.end("failed", 0)
        sweep.wait(5)
        sweep.end("failed", 0)
        assert sweep.outcome() == "failed"
        sweep.retry()


@pytest.mark.parametrize("is_stopped", [True, False])
def test_the_deadline_counts_anew(is_stopped):
    sweep = Sweep(job := batch_job(batch_group(), deadline=60 * SECOND))
    sweep.now_ns += 60 * SECOND
    sweep.do(ExpireJob(job.key))
    if is_stopped:
        sweep.schedule()

    sweep.retry()

    assert sweep.indexes() == [0]
    assert sweep.summary().run.expiry_ns(job) == sweep.now_ns + 60 * SECOND


def test_a_plan_from_before_the_retry_stops_nothing():
    sweep = Sweep(batch_job(batch_group(count=2, backoff_limit=0)))
    sweep.report(sweep.live()[0], "failed")
    plan = sweep.plan(sweep.evals(status="pending")[0].id)
    assert plan.stops

    sweep.do(RetryJob(("default", "web")))

    assert isinstance(sweep.apply(plan), Refusal)


def test_an_index_that_ran_out_of_time_has_failed():
    sweep = Sweep(batch_job(batch_group(max_run_duration=60 * SECOND)))
    sweep.wait(70)
    sweep.do(ExpireAllocs((sweep.live()[0].id,)))
    assert sweep.outcome() == "failed"

    sweep.retry()

    assert sweep.indexes() == [0]


def test_a_gang_starts_again_with_all_that_have_not_succeeded():
    sweep = Sweep(batch_job(batch_group(count=3), gang=True))
    sweep.end("complete", 0)
    sweep.end("failed", 2)
    assert (sweep.indexes(), sweep.outcome()) == ([], "failed")

    sweep.retry()

    assert sweep.indexes() == [1, 2] and len({each.create_index for each in sweep.live()}) == 1


def test_a_job_that_waited_in_vain_waits_again_once_the_other_is_retried():
    report = batch_job(batch_group(), name="report", after=(Dependency("web", "succeeded"),))
    sweep = Sweep(batch_job(batch_group()), report)
    sweep.end("failed", 0)
    with pytest.raises(Refused, match=r"would fail again.*that job failed\. Retry that job first"):
        sweep.retry("report")

    sweep.retry()
    assert sweep.outcome("report") == "failed"
    sweep.retry("report")
    assert sweep.summary("report").run.is_held and sweep.indexes("report") == []
    sweep.end("complete", 0)
    assert sweep.indexes("report") == [0]


def test_what_cannot_be_retried_is_refused_with_the_cause():
    names = "running", "done", "stopped"
    sweep = Sweep(make_job(), *(replace(batch_job(batch_group()), id=name) for name in names))
    sweep.end("complete", 0, job="done")
    sweep.do(StopJob("default", "stopped"))

    causes = "has no failed index", "has succeeded", "is stopped", "is a service job", "not found"
    for name, cause in zip((*names, "web", "missing"), causes, strict=True):
        with pytest.raises(Refused, match=cause):
            sweep.retry(name)
