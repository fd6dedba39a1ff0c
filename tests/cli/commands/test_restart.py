"""When `corral job restart` goes on to the next allocation."""

from types import SimpleNamespace

import pytest

from corral.cli.commands.job import restart
from corral.fsm.records.base import SECOND


@pytest.mark.parametrize(
    ("failing_s", "goes_on_at_s"),
    [(None, 0), ([0], 3), ([0, 2], 5)],
    ids=["with no checks", "after min_healthy_time", "which a relapse starts afresh"],
)
def test_it_goes_on_once_the_checks_have_passed_for_long_enough(monkeypatch, failing_s, goes_on_at_s):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda _seconds: setattr(clock, "now", clock.now + 1)
    monkeypatch.setattr(restart, "time", clock)
    job = {"TaskGroups": [{"Name": "g", "Update": {"MinHealthyTime": 3 * SECOND}}]}
    alloc = {"ID": "a", "Job": job, "TaskGroup": "g", "ClientStatus": "running", "TaskStates": {}}

    def checks(_alloc_id):
        if failing_s is None:
            return {}
        return {"c": {"Status": "failure" if clock.now in failing_s else "success", "Timestamp": 1}}

    restart._await_return(
        SimpleNamespace(allocations=SimpleNamespace(get=lambda _: alloc, checks=checks)), alloc
    )

    assert clock.now == goes_on_at_s
