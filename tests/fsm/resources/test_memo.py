import tracemalloc
from itertools import count

import pytest
from msgspec.structs import replace

from corral.fsm.resources import memo
from corral.fsm.resources.memo import KEPT_GROUPS, for_each_group, forget_groups, remember_groups
from support.builders import make_group, make_job

MB = 2**20


@pytest.fixture(autouse=True)
def empty_memo(monkeypatch):
    monkeypatch.setattr(memo, "_memo", memo._Memo())


def test_as_many_small_jobs_as_it_keeps_are_each_worked_out_once():
    asked = []
    answer = for_each_group(lambda job, _group: asked.append(job))
    jobs = [make_job(f"job{number}") for number in range(KEPT_GROUPS)]

    for job in jobs * 2:
        remember_groups(job)
        answer(job, job.task_groups[0])

    assert asked == jobs


def test_nothing_is_kept_of_a_job_before_it_is_remembered_or_after_it_is_forgotten():
    calls = count(1)
    answer = for_each_group(lambda _job, _group: next(calls))
    job = make_job()

    def twice():
        return [answer(job, job.task_groups[0]) for _ in range(2)]

    assert twice() == [1, 2]
    remember_groups(job)
    assert twice() == [3, 3]
    forget_groups([job])
    assert twice() == [4, 5]


def test_versions_that_share_a_group_do_not_share_its_answers():
    answer = for_each_group(lambda job, _group: job.node_pool)
    old = make_job(node_pool="old")
    new, group = replace(old, node_pool="new"), old.task_groups[0]

    for remembered in old, new:
        remember_groups(remembered)
        assert (answer(old, group), answer(new, group)) == ("old", "new")


def test_a_large_job_counts_once_for_all_its_groups():
    asked = []
    answer = for_each_group(lambda _job, group: asked.append(group))
    job = make_job(meta={"text": "x" * MB}, task_groups=tuple(make_group(f"g{n}") for n in range(100)))

    for group in job.task_groups * 2:
        remember_groups(job)
        answer(job, group)

    assert asked == list(job.task_groups)


@pytest.mark.own_process
def test_large_jobs_that_nothing_else_holds_do_not_pile_up():
    answer = for_each_group(lambda _job, group: group.name)
    tracemalloc.start()
    try:
        for number in range(100):
            job = make_job(meta={"text": str(number).ljust(MB)})
            remember_groups(job)
            answer(job, job.task_groups[0])
        _, most_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert most_bytes < 25 * MB
