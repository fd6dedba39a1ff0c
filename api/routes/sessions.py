"""`alloc exec` and job actions. A server checks the caller, and passes frames on to and from the node."""

import json
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlencode

import aiohttp
from aiohttp import web

from corral.api.access.identity import denied
from corral.api.access.rights import Rights
from corral.api.audit.entries import UNANSWERED
from corral.api.call import Call, Permission
from corral.api.reads import NotFound, Reading
from corral.api.routes.client import found, reachable
from corral.api.users import check_may_act_as
from corral.config.wording import did_you_mean, quoted
from corral.fsm.commands import Refused
from corral.fsm.levels import FIRST_LEVEL
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import Record
from corral.fsm.records.node import Node
from corral.fsm.records.task import Task
from corral.fsm.store.state import State
from corral.jobspec.drivers.registry import DRIVER_CONFIGS
from corral.jobspec.findings import invalid
from corral.web.exec_socket import (
    HANDSHAKE_PARAMETER,
    MAX_FRAME_BYTES,
    ExecSocket,
    program_in,
    until_one_ends,
)
from corral.web.relay import NodeLink, describe_node
from corral.web.replies import HttpError, status_of

log = logging.getLogger(__name__)


class Exec(Record, frozen=True, tag=True):
    """A command that is run beside a task, as the audit log names it."""

    namespace: str
    job_id: str
    id: str
    program: str


def may_exec(rights: Rights, alloc: Allocation, task_name: str) -> bool:
    """Whether a caller may run a command beside a task. Raises Refused where the cause needs saying."""
    namespace = alloc.job.namespace
    if not rights.allows("namespace", "alloc-exec", name=namespace):
        return False
    check_may_act_as(rights, alloc.job)
    for task in (each for each in alloc.task_group.tasks if each.name == task_name):
        is_isolated = (config := DRIVER_CONFIGS.get(task.driver)) and config.has_own_filesystem
        if not (is_isolated or rights.allows("namespace", "alloc-node-exec", name=namespace)):
            raise denied(f"a command beside a {task.driver} task also needs alloc-node-exec")
    return True


def _permission(alloc_id: Callable[[Call], str]) -> Permission:
    def holds(call: Call) -> bool:
        if call.handshake_secret is None and call.flag(HANDSHAKE_PARAMETER) and not call.is_rehearsal:
            return True  # the handler asks again once it has the token
        if (alloc := call.server.state.allocs.get(alloc_id(call))) is None:  # so the answer will be 404
            return not call.is_rehearsal and call.rights.allows_somewhere("namespace", "alloc-exec")
        return may_exec(call.rights, alloc, call.text("task"))

    return Permission(holds, ("alloc-exec",))


MAY_EXEC, MAY_RUN_ACTION = _permission(lambda call: call.id), _permission(lambda call: call.text("allocID"))


def list_actions(call: Call, state: State) -> Reading:
    if (job := state.job(call.job_key)) is None:
        return Reading(NotFound("job not found"), state.table_index["jobs"], ("job",), call.job_key)
    rows = [
        {
            "Name": action.name,
            "Command": action.command,
            "Args": action.args,
            "TaskGroupName": group.name,
            "TaskName": task.name,
        }
        for group in job.task_groups
        for task in group.tasks
        for action in group.actions_of(task)
    ]
    return Reading(rows, job.job_modify_index, ("job",), call.job_key)


async def run_command(call: Call) -> web.StreamResponse:
    return await _run(call, call.id, lambda _alloc, _task: call.text("command"))


async def run_action(call: Call) -> web.StreamResponse:
    def command(alloc: Allocation, task: Task) -> str:
        if alloc.job.id != call.id or call.text("group") not in ("", alloc.group):
            raise invalid(f"allocation {alloc.id} is of {quoted(alloc.name)}, and not of that job and group")
        actions = {each.name: each for each in alloc.task_group.actions_of(task)}
        if (action := actions.get(name := call.text("action"))) is None:
            is_ignored = task.actions and alloc.task_group.feature_level == FIRST_LEVEL
            hint = ". An older release stored the job; submit it again" if is_ignored else ""
            raise HttpError(
                404,
                f"task {quoted(task.name)} has no action {quoted(name)}{hint or did_you_mean(name, actions)}",
            )
        return json.dumps([action.command, *action.args])

    return await _run(call, call.text("allocID"), command)


async def _run(call: Call, alloc_id: str, command: Callable[[Allocation, Task], str]) -> web.StreamResponse:
    def find(state: State) -> tuple[Allocation, Node]:
        if (alloc := state.allocs.get(alloc_id)) is None:
            raise HttpError(404, "alloc not found")
        return alloc, reachable(state, alloc.node_id)

    caller = ExecSocket(call)
    async with caller.closing(), _auditing_failure(call):
        call.handshake_secret = await caller.handshake()
        call.authorize()
        alloc, node = await found(call, find)
        task = _named(alloc.task_group.tasks, call.text("task"))
        query = {"task": task.name, "command": command(alloc, task), "tty": str(call.flag("tty")).lower()}
        if node.agent_level == FIRST_LEVEL:
            raise HttpError(501, f"{describe_node(node)} runs no commands until its agent is upgraded")
        target = f"/v1/client/allocation/{alloc.id}/exec?{urlencode(query, errors='replace')}"
        async with call.tunnels.link_to(node) as link, link.websocket(target, MAX_FRAME_BYTES) as remote:
            who = f"token {token.accessor_id}" if (token := call.rights.token) else "a caller with no token"
            log.info("%(caller)s runs a command in allocation %(alloc)s", {"caller": who, "alloc": alloc.id})
            call.subjects = [Exec(alloc.job.namespace, alloc.job.id, alloc.id, program_in(query["command"]))]
            call.tell_audit(101)  # now, since it may last for days
            await caller.accept()
            await until_one_ends(_pass_output(link, remote, caller), _pass_input(caller, remote))
    return caller.websocket


@asynccontextmanager
async def _auditing_failure(call: Call) -> AsyncIterator[None]:
    """Audits why a command did not start. After a handshake the reply's own status is 101 all the same."""
    try:
        yield
    except (HttpError, Refused) as error:
        call.tell_audit(status_of(error))
        raise
    except ConnectionError:
        call.tell_audit(UNANSWERED)
        raise


def _named(tasks: Sequence[Task], name: str) -> Task:
    by_name = {each.name: each for each in tasks}
    if name not in by_name:
        raise invalid(f"unknown task name {quoted(name)}{did_you_mean(name, by_name)}")
    return by_name[name]


async def _pass_output(link: NodeLink, remote: aiohttp.ClientWebSocketResponse, caller: ExecSocket) -> None:
    while (message := await link.wait_for(remote.receive())).type is aiohttp.WSMsgType.TEXT:
        await caller.send(message.data.encode())
    if message.type is not aiohttp.WSMsgType.CLOSE:
        raise HttpError(502, "the connection to the node broke")
    if message.data != aiohttp.WSCloseCode.OK:
        raise HttpError(502, message.extra or "the node ended the command")


async def _pass_input(caller: ExecSocket, remote: aiohttp.ClientWebSocketResponse) -> None:
    async for frame in caller.frames():
        with suppress(ConnectionError):  # the node has finished, and the last of its output is on its way
            await remote.send_bytes(frame)
