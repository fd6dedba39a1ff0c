"""How many requests `corral run` makes while it waits."""

from types import SimpleNamespace

import pytest

from corral.cli.commands.run.follow import Follower


class Server:
    """Its one allocation takes a step at each index, and the job is dead from `dead_at`."""

    def __init__(self, dead_at):
        self.dead_at, self.requests = dead_at, []

    def watch(self, _path, *, after, **_):
        self.requests.append("list")
        status = ("pending", "running", "complete")[after]
        alloc = {"ID": "a", "Name": "j[0]", "CreateIndex": 1, "DesiredStatus": "run", "TaskStates": None}
        if "job" in self.requests:
            status = "complete"
        return [alloc | {"ClientStatus": status}], after + 1

    def get(self, _path, **_):
        self.requests.append("job")
        return {"Status": "dead", "Outcome": "succeeded", "ModifyIndex": self.dead_at}


@pytest.mark.parametrize(
    ("dead_at", "requests"),
    [
        pytest.param(3, "list list list job", id="the last list showed the end"),
        pytest.param(4, "list list list job list", id="the job ended after the last list"),
    ],
)
def test_it_asks_for_the_job_only_once_nothing_is_under_way(dead_at, requests):
    server = Server(dead_at)

    status = Follower(SimpleNamespace(namespace="default"), server, "j", is_many=False).wait()

    assert (status, server.requests) == (0, requests.split())
