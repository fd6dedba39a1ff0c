"""Runs a caller's command beside a task, and carries its input and output in Nomad's frames."""

import asyncio
import logging
from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web

from corral.client.drivers.driver import Session, TerminalSize
from corral.client.errors import NotRunning, StartError
from corral.client.routes.call import AgentCall
from corral.client.routes.control import runner_of
from corral.config.wording import quoted
from corral.fsm.levels import TUNNEL_LEVEL
from corral.jobspec.findings import invalid
from corral.web.exec_socket import ExecSocket, program_in, until_one_ends
from corral.web.replies import HttpError

log = logging.getLogger(__name__)

MAX_SESSIONS = 64
LOOK_S = 1.0  # at whether the task still runs
HEARTBEAT_S = 10.0  # only a write shows that a caller has vanished

_Length = Annotated[int, msgspec.Meta(ge=0, lt=2**16)]
_Command = Annotated[list[Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*\Z")]], msgspec.Meta(min_length=1)]


class _Input(msgspec.Struct):
    data: bytes | None = None
    close: bool = False


class _Size(msgspec.Struct):
    height: _Length = 0
    width: _Length = 0


class _CallerFrame(msgspec.Struct):
    """With neither part, it is a heartbeat."""

    stdin: _Input | None = None
    tty_size: _Size | None = None


async def run_command(call: AgentCall) -> web.StreamResponse:
    caller = ExecSocket(call)
    async with caller.closing():
        secret, task = await caller.handshake(), call.text("task")
        query = {"task": task, "program": program_in(call.text("command"))}
        async with call.agent.authorizer.guarding(
            call.request, call.body, secret=secret, query=query, since=TUNNEL_LEVEL
        ):
            try:
                await _run(call, caller, task)
            except NotRunning as error:
                raise HttpError(409, str(error)) from None
            except StartError as error:
                raise invalid(str(error)) from None
    return caller.websocket


async def _run(call: AgentCall, caller: ExecSocket, task: str) -> None:
    agent, argv = call.agent, _command(call)
    if not agent.allows_exec:
        raise HttpError(
            403, f"node {quoted(agent.node.name)} runs no commands: its setting remote_exec is off"
        )
    if not task:
        raise invalid("Say which task the command is to run beside, with ?task=")
    runner = runner_of(call, task).running_task(task)
    if len(agent.sessions) >= MAX_SESSIONS:
        raise HttpError(429, f"the node already runs the limit of {MAX_SESSIONS} commands")
    agent.sessions.add(caller)
    try:
        handle = runner.handle
        async with runner.open_session(argv, terminal=call.flag("tty")) as session:
            # Not the arguments, which may hold a secret.
            about = {"program": quoted(argv[0]), "task": task, "alloc": call.id}
            log.info("running %(program)s beside task %(task)s of allocation %(alloc)s", about)
            await caller.accept()
            await until_one_ends(
                _pass_output(session, caller),
                _pass_input(caller, session),
                _keep_alive(caller, lambda: runner.handle is handle),
            )
    finally:
        agent.sessions.discard(caller)


def _command(call: AgentCall) -> list[str]:
    try:
        return msgspec.json.decode(call.text("command"), type=_Command)
    except (msgspec.DecodeError, UnicodeError):
        raise invalid("Invalid command: it must be a JSON list of a program and its arguments") from None


async def _pass_output(session: Session, caller: ExecSocket) -> None:
    while output := await session.read():
        await caller.send(msgspec.json.encode({output.stream: {"data": output.data}}))
    for stream in ("stdout", "stderr"):
        await caller.send(msgspec.json.encode({stream: {"close": True}}))
    await caller.send(msgspec.json.encode({"exited": True, "result": {"exit_code": await session.wait()}}))


async def _pass_input(caller: ExecSocket, session: Session) -> None:
    async for text in caller.frames():
        try:
            frame = msgspec.json.decode(text, type=_CallerFrame)
        except msgspec.DecodeError as error:
            raise invalid(f"Invalid frame: {error}") from None
        if frame.tty_size:
            await session.resize(TerminalSize(frame.tty_size.height, frame.tty_size.width))
        if frame.stdin and frame.stdin.data:
            await session.write(frame.stdin.data)
        if frame.stdin and frame.stdin.close:
            await session.close_stdin()


async def _keep_alive(caller: ExecSocket, task_runs: Callable[[], bool]) -> None:
    quiet_s = 0.0
    while task_runs():
        await asyncio.sleep(LOOK_S)
        if (quiet_s := quiet_s + LOOK_S) >= HEARTBEAT_S:
            await caller.send(b"{}")
            quiet_s = 0.0
    await asyncio.sleep(LOOK_S)  # a command that ended with its task has its own exit code to give
    raise NotRunning("the task has ended, and the command with it")
