"""One simulated node. It speaks to the servers as an agent does."""

import asyncio
import random
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from corral.client.errors import AgentError
from corral.client.servers import TIMEOUT_S, Servers
from corral.client.state.reporter import Reporter
from corral.client.state.reports import StatusReport, after, dead, event
from corral.client.state.store import NodeIdentity
from corral.fsm.records.allocation import DeploymentStatus, TaskState
from corral.fsm.records.base import SECOND, Record
from corral.fsm.records.node import Node
from corral.web.pacer import RequestPacer

BATCH_RUNS_S = 30.0
_WAIT_S = 280
_RETRY_S = 1.0


class _JobType(Record, frozen=True):
    type: str


class _TaskNames(Record, frozen=True):
    tasks: Mapping[str, msgspec.Raw]


class _ListedAlloc(Record, frozen=True):
    id: str
    desired_status: str
    client_status: str
    allocated_resources: _TaskNames = _TaskNames({})
    job: _JobType | None = None  # a compact list has each version once, and only while it is news
    job_index: int = 0
    held_back: bool = False
    disconnected: bool = False
    deployment_id: str = ""
    deployment_status: DeploymentStatus | None = None


_LIST = msgspec.json.Decoder(list[_ListedAlloc])


class SimulatedNode:
    """A node whose tasks start at once and are healthy. Those of a batch job succeed after `batch_runs_s`."""

    def __init__(
        self, node: Node, servers: Servers, report_to: Servers, batch_runs_s: float = BATCH_RUNS_S
    ) -> None:
        self.node = node
        self._servers = servers
        self._batch_runs_s = batch_runs_s
        self._reporter = Reporter(report_to, NodeIdentity(node.id, node.secret_id))
        self._running: dict[str, Mapping[str, TaskState]] = {}
        self._ttl_s = 0.0

    async def register(self) -> None:
        """Registers the node. Raises AgentError."""
        answer = await self._servers.call("PUT", "/v1/nodes", {"Node": self.node})
        if answer.status != 200:
            raise AgentError(f"the servers refuse to register {self.node.name}: {answer.text}")
        lease: dict[str, Any] = msgspec.json.decode(answer.body)
        self._ttl_s = lease["HeartbeatTTL"] / SECOND

    async def heartbeat(self) -> NoReturn:
        """Sends one heartbeat in each TTL, where an agent has time for three."""
        path, body = f"/v1/node/{self.node.id}/heartbeat", {"SecretID": self.node.secret_id}
        now = asyncio.get_running_loop().time
        due = now() + random.uniform(0, self._ttl_s)
        while True:
            await asyncio.sleep(due - now())
            due = now() + self._ttl_s
            if (await self._servers.call("PUT", path, body)).status == 404:
                await self.register()

    async def work(self, pacer: RequestPacer) -> None:
        await asyncio.gather(self._follow(pacer), self._reporter.run())

    async def _follow(self, pacer: RequestPacer) -> NoReturn:
        path, seen = f"/v1/node/{self.node.id}/allocations?changes=true&compact=true", 0
        while True:
            blocking = f"{path}&index={seen}&wait={_WAIT_S}s"
            answer = await self._servers.call(
                "GET", blocking, retry_path=path, timeout_s=1.1 * _WAIT_S + TIMEOUT_S
            )
            if answer.status != 200:
                await asyncio.sleep(_RETRY_S)
                continue
            await pacer.enter()
            seen = answer.state_index
            jobs: dict[int, _JobType | None] = {}
            now, started = datetime.now(UTC), event("Started", "Simulated: nothing runs")
            running = after(TaskState(), started, state="running", started_at=now)
            healthy = DeploymentStatus(healthy=True, timestamp=now)
            for alloc in _LIST.decode(answer.body):
                jobs[alloc.job_index] = alloc.job or jobs.get(alloc.job_index)
                self._react(alloc, jobs[alloc.job_index], running, healthy)

    def _react(
        self, alloc: _ListedAlloc, job: _JobType | None, running: TaskState, healthy: DeploymentStatus
    ) -> None:
        if alloc.disconnected:
            tasks = self._running.get(alloc.id)
            self._reporter.send(StatusReport.of(alloc.id, tasks) if tasks else StatusReport(alloc.id, "lost"))
            return
        if alloc.held_back and alloc.desired_status == "run":
            return
        if alloc.client_status not in ("pending", "running", "unknown"):
            self._running.pop(alloc.id, None)
            return
        if is_new := alloc.id not in self._running:
            if not alloc.allocated_resources.tasks:
                return  # it has ended here, and the servers are about to hear
            self._running[alloc.id] = dict.fromkeys(alloc.allocated_resources.tasks, running)
        is_unjudged = alloc.deployment_id and (alloc.deployment_status or DeploymentStatus()).healthy is None
        if alloc.desired_status != "run":
            self._end(alloc.id)
        elif alloc.client_status == "pending" or is_unjudged:
            report = StatusReport.of(alloc.id, self._running[alloc.id])
            if is_unjudged:
                report = replace(report, deployment_status=healthy, deployment_id=alloc.deployment_id)
            self._reporter.send(report)
        if is_new and job and job.type in ("batch", "sysbatch"):
            asyncio.get_running_loop().call_later(self._batch_runs_s, self._end, alloc.id)

    def _end(self, alloc_id: str) -> None:
        if tasks := self._running.pop(alloc_id, None):
            ended = event("Terminated", "Simulated: exit code 0")
            self._reporter.send(
                StatusReport.of(alloc_id, {name: dead(after(tasks[name], ended)) for name in tasks})
            )
