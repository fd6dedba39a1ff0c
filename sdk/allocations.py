"""`Client.allocations`: allocations, and their logs and files."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from corral.sdk import records as r
from corral.sdk.endpoints import Endpoints, segment
from corral.sdk.logs import FollowedLog

if TYPE_CHECKING:
    from corral.sdk.sessions import ExecSession

_CHUNK_BYTES = 2**16


class Allocations(Endpoints):
    def list(self, prefix: str = "") -> Sequence[r.AllocationStub]:
        return cast(Sequence[r.AllocationStub], self._get("allocations", prefix=prefix))

    def page(self, per_page: int, token: str = "") -> tuple[Sequence[r.AllocationStub], str]:
        """Returns a page, newest first, and the token of the next page, or "" after the last."""
        return self._page("allocations", per_page, token)

    def get(self, alloc_id: str) -> r.Allocation:
        return cast(r.Allocation, self._get(f"allocation/{segment(alloc_id)}"))

    def stop(self, alloc_id: str, *, no_shutdown_delay: bool = False) -> r.Receipt:
        """Stops an allocation, which is then replaced."""
        return cast(
            r.Receipt, self._put(f"allocation/{segment(alloc_id)}/stop", no_shutdown_delay=no_shutdown_delay)
        )

    def restart(self, alloc_id: str, task: str = "", *, all_tasks: bool = False) -> None:
        self._put(f"client/allocation/{segment(alloc_id)}/restart", {"TaskName": task, "AllTasks": all_tasks})

    def checks(self, alloc_id: str) -> Mapping[str, r.CheckResult]:
        """Returns the latest result of each of its checks, by the check's id."""
        return cast(Mapping[str, r.CheckResult], self._get(f"client/allocation/{segment(alloc_id)}/checks"))

    def signal(self, alloc_id: str, signal: str, task: str = "") -> None:
        self._put(f"client/allocation/{segment(alloc_id)}/signal", {"Signal": signal, "Task": task})

    def exec(self, alloc_id: str, task: str, command: Sequence[str], *, tty: bool = False) -> "ExecSession":
        """Starts a command beside a task. `command` is a program and its arguments, and no shell reads it."""
        if isinstance(command, str):
            raise TypeError('command is a list, as in ["sh", "-c", TEXT]')
        path = f"client/allocation/{segment(alloc_id)}/exec"
        return self._open_session(path, task=task, command=json.dumps([*command]), tty=tty)

    def logs(
        self,
        alloc_id: str,
        task: str,
        *,
        stderr: bool = False,
        follow: bool = False,
        last_bytes: int | None = None,
        on_gap: Callable[[], object] | None = None,
    ) -> Iterator[bytes]:
        """Gives a task's output in pieces. With `follow`, until the task is dead, whichever servers fail.

        While it follows, it calls `on_gap` wherever output was rotated away unread.
        """
        path = f"logs/{segment(alloc_id)}"
        query = self._query(task=task, type="stderr" if stderr else "stdout")
        if follow:
            return iter(FollowedLog(self._transport, f"/v1/client/fs/{path}", query, last_bytes, on_gap))
        origin = "start" if last_bytes is None else "end"
        return self._chunks(path, query | self._query(plain=True, origin=origin, offset=last_bytes))

    def files(self, alloc_id: str, path: str = "/") -> Sequence[r.File]:
        return cast(Sequence[r.File], self._get(f"client/fs/ls/{segment(alloc_id)}", path=path))

    def stat(self, alloc_id: str, path: str) -> r.File:
        return cast(r.File, self._get(f"client/fs/stat/{segment(alloc_id)}", path=path))

    def read(self, alloc_id: str, path: str) -> Iterator[bytes]:
        return self._chunks(f"cat/{segment(alloc_id)}", self._query(path=path))

    def _chunks(self, path: str, query: dict[str, str]) -> Iterator[bytes]:
        with self._transport.stream(f"/v1/client/fs/{path}", query) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                yield chunk
            if response.length:  # `read1` is silent about an answer that is shorter than it said
                raise ConnectionError
