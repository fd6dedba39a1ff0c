"""Takes calls to the cluster and their outcomes back, with a fixed number of threads.

A call waits in the backlog until there is room among the active ones. Then an errand submits its job, one
blocking query watches all such jobs, and a last errand settles its future and purges its job. Whoever
takes a call out of `_watched` owes it that last errand.
"""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar

from corral.sdk import records as r
from corral.sdk.client import Client
from corral.sdk.endpoints import PATIENCE_S, RETRY_S
from corral.sdk.executor.job import JobWriter
from corral.sdk.executor.outcome import CallFailed, fetch
from corral.sdk.transport import ApiError, ClientError, Unreachable

ERRAND_THREADS = 4
MAX_ACTIVE_BYTES = 64 * 2**20  # of calls, which the servers hold

_WAIT_S = 5
_STOPPING_S = 10.0
_LISTED_PER_S = 1000  # jobs, so that watching many does not load a server
_LEAST_PAUSE_S = 0.05

T = TypeVar("T")
log = logging.getLogger(__name__)


class Call(Future[Any]):
    """A future that is pending while its job queues, and running once that is placed."""

    def __init__(self, job_id: str, packed: bytes) -> None:
        super().__init__()
        self.job_id = job_id
        self.packed, self.size = packed, len(packed)
        self.index = 0  # of the write that registered its job
        self._beginning, self._has_begun = threading.Lock(), False

    def begin(self) -> bool:
        """Marks it as running, or else tells those who wait of its cancellation. Returns whether it runs."""
        with self._beginning:
            if not self._has_begun:
                self._has_begun = True
                self.set_running_or_notify_cancel()
            return not self.cancelled()


class Dispatcher:
    def __init__(self, client: Client, writer: JobWriter, max_active: int) -> None:
        self._client, self._writer, self._max_active = client, writer, max_active
        self._numbers = count()
        self._changed = threading.Condition()
        self._backlog: deque[Call] = deque()
        self._active: set[Call] = set()
        self._active_bytes = 0
        self._watched: set[Call] = set()
        self._is_closed = self._is_aborted = False
        self._failing_since: float | None = None
        self._errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=target, name=f"corral-{writer.prefix}{number}", daemon=True)
            for number, target in enumerate([self._watch, *[self._run_errands] * ERRAND_THREADS])
        ]
        for each in self._threads:
            each.start()

    def add(self, packed: bytes) -> Call:
        # Nobody can guess the id, and so have a job of that id ready.
        call = Call(f"{self._writer.prefix}{next(self._numbers)}-{secrets.token_hex(4)}", packed)
        call.add_done_callback(self._drop_if_cancelled)
        with self._changed:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._active:
                self._failing_since = None  # whatever failed before, this call has its own patience
            self._backlog.append(call)
            self._admit()
        return call

    def close(self, *, cancel: bool = False, abort: bool = False) -> None:
        """Takes no more calls. `cancel` drops those that queue, and `abort` also stops those that run."""
        with self._changed:
            self._is_closed = True
            self._is_aborted |= abort
            calls = [*reversed(self._backlog), *self._active] if cancel or abort else []
            self._changed.notify_all()
        for call in calls:
            if not call.cancel() and abort:
                self._fail(call, CallFailed(call.job_id, "was stopped, since its executor was interrupted"))

    def join(self) -> None:
        with self._changed:  # a thread's own `join` cannot be taken up again after Ctrl-C
            self._changed.wait_for(lambda: not self._active)
        for each in self._threads:
            each.join()

    def _admit(self) -> None:
        """Starts what there is room for. The caller holds the lock."""
        while self._backlog and len(self._active) < self._max_active:
            if self._active_bytes >= MAX_ACTIVE_BYTES:
                return
            if not (call := self._backlog.popleft()).cancelled():
                self._active.add(call)
                self._active_bytes += call.size
                self._errands.put(partial(self._submit, call))

    def _release(self, call: Call) -> None:
        with self._changed:
            self._active.remove(call)
            self._active_bytes -= call.size
            self._admit()
            self._changed.notify_all()

    def _run_errands(self) -> None:
        while errand := self._errands.get():
            errand()

    def _submit(self, call: Call) -> None:
        if call.cancelled():
            self._release(call)
            return
        try:
            job, call.packed = self._writer.job(call.job_id, call.packed), b""
            # To send the same job again runs nothing, so it is safe after an answer was lost.
            call.index = self._patiently(partial(self._client.jobs.run, job))["JobModifyIndex"]
        except Exception as error:
            is_refused = isinstance(error, ApiError) and error.status < 500
            self._finish(call, partial(_throw, error), may_have_job=not is_refused)
            return
        with self._changed:
            self._watched.add(call)
            self._changed.notify_all()
        if call.cancelled() or self._is_aborted:
            self._fail(call, CallFailed(call.job_id, "was cancelled"))

    def _drop_if_cancelled(self, call: Future[Any]) -> None:
        if isinstance(call, Call) and call.cancelled():
            call.begin()
            self._fail(call, CallFailed(call.job_id, "was cancelled"))

    def _watch(self) -> None:
        index, is_cut_off = 0, False
        while calls := self._wait_for_calls():
            try:
                jobs, index = self._client.jobs.watch(self._writer.prefix, after=index, wait_s=_WAIT_S)
            except ClientError as error:
                if not _may_pass(error):
                    for call in calls:
                        self._fail(call, error)
                elif not is_cut_off:  # the jobs go on, so this does too
                    log.warning("corral.Executor: %s. Still trying", error)
                is_cut_off = True
                time.sleep(RETRY_S)
                continue
            is_cut_off, self._failing_since = False, None
            by_id = {each["ID"]: each for each in jobs}
            with self._changed:
                calls = [each for each in self._watched if each.index <= index]
            for call in calls:
                self._review(call, by_id.get(call.job_id))
            time.sleep(max(len(jobs) / _LISTED_PER_S, _LEAST_PAUSE_S))
        for _ in range(ERRAND_THREADS):
            self._errands.put(None)

    def _wait_for_calls(self) -> list[Call]:
        """Returns the calls to watch, or none once all is done."""
        with self._changed:
            self._changed.wait_for(lambda: self._watched or (self._is_closed and not self._active))
            return list(self._watched)

    def _review(self, call: Call, job: r.JobStub | None) -> None:
        if job is None:
            self._fail(call, CallFailed(call.job_id, "was purged"))
        elif job["Stop"]:
            self._fail(call, CallFailed(call.job_id, "was stopped"))
        elif job["JobModifyIndex"] > call.index:
            cause = "was changed by someone else, so its result is not read"
            self._fail(call, CallFailed(call.job_id, cause))
        elif job["Status"] == "dead" or _has_any(job, "Lost", "Unknown"):
            self._end(call, lambda: self._patiently(partial(fetch, self._client, job)).result())
        elif _has_any(job, "Starting", "Running"):
            call.begin()

    def _fail(self, call: Call, error: Exception) -> None:
        self._end(call, partial(_throw, error))

    def _end(self, call: Call, result: Callable[[], object]) -> None:
        with self._changed:
            if call in self._watched:
                self._watched.remove(call)
                self._errands.put(partial(self._finish, call, result))

    def _finish(self, call: Call, result: Callable[[], object], *, may_have_job: bool = True) -> None:
        try:
            if call.begin():
                try:
                    value = result()
                except BaseException as error:  # the function may have raised SystemExit
                    call.set_exception(error)
                else:
                    call.set_result(value)
            if may_have_job:
                self._purge(call.job_id)
        finally:
            self._release(call)

    def _purge(self, job_id: str) -> None:
        try:
            self._patiently(partial(self._client.jobs.stop, job_id, purge=True))
        except ClientError as error:
            if not (isinstance(error, ApiError) and error.status == 404):
                log.warning("corral.Executor: %s. Run `corral job stop --purge %s`", error, job_id)
                return
        with suppress(ClientError):  # a node that is not told removes them in its own time
            self._remove_files(job_id)

    def _remove_files(self, job_id: str) -> None:
        """Has the nodes delete the call and its outcome, once the job's tasks have stopped."""
        deadline = time.monotonic() + _STOPPING_S
        while (allocs := self._client.jobs.allocations(job_id)) and time.monotonic() < deadline:
            if not any(each["ClientStatus"] in ("pending", "running") for each in allocs):
                break
            time.sleep(RETRY_S)
        for each in allocs:
            if each["ClientStatus"] in ("complete", "failed"):
                self._client.request("PUT", f"/v1/client/allocation/{each['ID']}/gc")

    def _patiently(self, request: Callable[[], T]) -> T:
        """Retries through an election or a restart. While all requests fail, they share one deadline."""
        began = self._failing_since or time.monotonic()
        while True:
            try:
                answer = request()
            except ClientError as error:
                if not _may_pass(error):
                    raise
                self._failing_since = self._failing_since or began
                if time.monotonic() - began >= PATIENCE_S:
                    raise
                time.sleep(RETRY_S)
            else:
                self._failing_since = None
                return answer


def _may_pass(error: ClientError) -> bool:
    is_busy = isinstance(error, ApiError) and error.status in (429, 502, 503, 504)
    return is_busy or isinstance(error, Unreachable)


def _has_any(job: r.JobStub, *states: str) -> bool:
    return any(group.get(state) for group in job["JobSummary"]["Summary"].values() for state in states)


def _throw(error: Exception) -> None:
    raise error
