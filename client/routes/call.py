"""One request to the agent, as a handler sees it."""

import re
from typing import NamedTuple

from aiohttp import web

from corral.client.alloc.runner import AllocRunner
from corral.client.allocdir.directory import AllocDir
from corral.client.routes.context import RouteContext
from corral.config.wording import did_you_mean, quoted
from corral.jobspec.findings import invalid
from corral.jobspec.names import folder_fault
from corral.web.call import BaseCall
from corral.web.relay import MISDIRECTED, describe_node
from corral.web.replies import HttpError

_MAX_AUDITED_CHARS = 500
ALLOC_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Target(NamedTuple):
    """An allocation that runs here, or has left its directory here."""

    id: str
    directory: AllocDir
    runner: AllocRunner | None  # as of the request's start

    def check_task(self, name: str) -> None:
        if self.runner:
            names = [task.name for task in self.runner.alloc.group.tasks]
            if name not in names:
                raise invalid(f"unknown task name {quoted(name)}{did_you_mean(name, names)}")
        elif (
            folder_fault(name)
            or name == self.directory.shared.name
            or not (self.directory.task(name).is_dir() or self.directory.has_only_logs)
        ):
            raise invalid(f"unknown task name {quoted(name)}")


class AgentCall(BaseCall):
    """A request to an agent, with its whole body. Its methods raise Refused or HttpError."""

    def __init__(self, agent: RouteContext, request: web.BaseRequest, path_id: str, body: bytes) -> None:
        super().__init__(request, path_id)
        self.agent = agent
        self.body = body

    def check_addressee(self, node_id: str) -> None:
        """Refuses a request that is meant for another node, which may have had this address before."""
        if node_id and node_id != self.agent.node.id:
            raise HttpError(
                MISDIRECTED, f"This is {describe_node(self.agent.node)}, and not {quoted(node_id)}"
            )

    def audited_query(self) -> dict[str, str]:
        """Returns the parameters that say what is meant, for the servers' audit log."""
        return {name: self.text(name)[:_MAX_AUDITED_CHARS] for name in ("task", "path") if self.text(name)}

    def target(self) -> Target:
        """Returns the allocation that the path names."""
        if not ALLOC_ID.fullmatch(self.id):  # it becomes a path
            raise invalid(f"{quoted(self.id)} is not the full id of an allocation")
        target = Target(
            self.id, AllocDir(self.agent.data_dir, self.id), self.agent.allocations.running(self.id)
        )
        if target.runner is None and not target.directory.root.is_dir():
            raise HttpError(
                404,
                f'Unknown allocation "{self.id}": node {quoted(self.agent.node.name)} has not received it, '
                "or has removed its files",
            )
        return target

    def start(self, size: int) -> int:
        """Returns where `?origin` and `?offset` point, within that many bytes."""
        offset = min(self.number("offset"), size)
        return size - offset if self.choice("origin", ("start", "end"), "start") == "end" else offset
