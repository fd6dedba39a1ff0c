"""The API on each task's `secrets/api.sock`.

It passes requests on to a server with the caller's own token, and with nothing of the node's. All the sockets
of a node share one HTTP server, so a task that does not use its own costs a descriptor and nothing else.
"""

import asyncio
import os
import socket
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from corral.client.linux import confined
from corral.client.linux.files import open_descriptor
from corral.client.passing_on import pass_on
from corral.client.servers import Servers
from corral.fsm.levels import WORKLOAD_IDENTITY_LEVEL
from corral.web.headers import TASK_API_HEADER, TOKEN_HEADER, secret_in
from corral.web.replies import HttpError, error_reply
from corral.web.serving import protocol_for

SOCKET_NAME = "api.sock"
MAX_CONNECTIONS = 100  # of one task


class TaskSocket:
    """Listens in a task's `secrets/`, until it is closed."""

    def __init__(self, protocol: Callable[[], web.RequestHandler], root: Path, secrets: Path) -> None:
        """Raises Escape or OSError."""
        self._protocol, self._loop = protocol, asyncio.get_running_loop()
        self._connections: set[socket.socket] = set()
        self._accepting: set[asyncio.Task[object]] = set()
        self._listener = _listen(root, secrets)
        self._loop.add_reader(self._listener, self._accept)

    def close(self) -> None:
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for each in self._connections:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        self._connections = {each for each in self._connections if each.fileno() >= 0}
        if len(self._connections) >= MAX_CONNECTIONS:
            connection.close()
            return
        self._connections.add(connection)
        task = self._loop.create_task(self._loop.connect_accepted_socket(self._protocol, connection))
        self._accepting.add(task)
        task.add_done_callback(self._accepting.discard)


OpenSocket = Callable[[Path, Path], TaskSocket]


@asynccontextmanager
async def serving_tasks(servers: Servers) -> AsyncIterator[OpenSocket]:
    """Yields what opens a socket, given an allocation's directory and a task's `secrets/` in it."""
    async with protocol_for(partial(_answer, servers)) as protocol:
        yield partial(TaskSocket, protocol)


def _listen(root: Path, secrets: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        with confined.directory(root, secrets) as folder:
            with suppress(FileNotFoundError):
                os.unlink(SOCKET_NAME, dir_fd=folder)
            listener.bind(f"/proc/self/fd/{folder}/{SOCKET_NAME}")  # its real path may be too long to bind
            with open_descriptor(SOCKET_NAME, os.O_PATH | os.O_NOFOLLOW, folder) as made:
                if (
                    stat.S_ISSOCK((found := os.fstat(made)).st_mode) and found.st_nlink == 1
                ):  # or it was swapped
                    os.chmod(f"/proc/self/fd/{made}", 0o666)  # its directory keeps others out
        listener.listen(MAX_CONNECTIONS)
    except BaseException:
        listener.close()
        raise
    return listener


async def _answer(servers: Servers, request: web.BaseRequest) -> web.StreamResponse:
    try:
        if not secret_in(request.headers):
            raise HttpError(
                401, f"Unauthorized: the task API needs a token, in {TOKEN_HEADER} or as a bearer"
            )
        return await pass_on(servers, request, {TASK_API_HEADER: "true"}, since=WORKLOAD_IDENTITY_LEVEL)
    except HttpError as error:
        return error_reply(request, error)
