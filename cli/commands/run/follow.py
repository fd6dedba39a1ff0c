"""Waits for the job of `corral run`, passes its two outputs on, and works out its exit status."""

import os
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from corral.cli.terminal import say
from corral.sdk import ApiError, Client, ClientError, Unreachable
from corral.sdk.endpoints import segment
from corral.sdk.one_off.job import CANNOT_RUN, TASK
from corral.sdk.transport import HttpTransport
from corral.sdk.troubles import troubles

Json = Mapping[str, Any]

TIMED_OUT = 124  # as with `timeout`
MAX_FOLLOWED = 64  # allocations at once. The output of the others follows as these end

_QUIET_S = 2.0  # before it says why nothing has started
_RETRY_S = 1.0
_LISTED_PER_S = 1000  # allocations, so that following a large array does not load a server
_LONGEST_LINE_BYTES = 2**16
_ROTATED_AWAY = "some was rotated away unread. Write so much to a file, with --output"


class Follower:
    def __init__(self, api: Client, http: HttpTransport, job_id: str, *, is_many: bool) -> None:
        """With `is_many`, output is passed on in whole lines, so that those of two tasks do not mix."""
        self._api, self._http, self._job_id, self._is_many = api, http, job_id, is_many
        self._seen: set[str] = set()
        self._waiting: SimpleQueue[Json | None] = SimpleQueue()
        self._copiers: list[threading.Thread] = []
        self._writing = threading.Lock()
        self._losses: set[tuple[str, str]] = set()

    def wait(self) -> int:
        """Returns the exit status, once the job is over and all of its output is passed on."""
        path, index, began = f"/v1/job/{segment(self._job_id)}", 0, time.monotonic()
        watch = partial(self._http.watch, wait_s=1, namespace=self._api.namespace)
        is_told = is_cut_off = False
        while True:
            try:
                allocs, index = watch(f"{path}/allocations", after=index)
                self._follow(allocs)
                # While one is under way the job is not over, and a change to that one ends the next watch.
                job = None if any(map(_is_under_way, allocs)) else self._job_if_over(path)
                if job and job["ModifyIndex"] > index:
                    allocs, _ = watch(f"{path}/allocations", after=0)  # it may have ended since
            except Unreachable as error:  # the job goes on, so this does too
                if not is_cut_off:
                    note(f"{error}. Still trying; Ctrl-C gives up")
                is_cut_off = True
                time.sleep(_RETRY_S)
                continue
            is_cut_off = False
            self._follow(allocs)
            if job and not any(map(_may_start_writing, allocs)):
                self.drain()
                return self._exit_status(job, allocs)
            time.sleep(len(allocs) / _LISTED_PER_S)
            if not (allocs or is_told) and time.monotonic() - began > _QUIET_S:
                is_told = True
                with suppress(ClientError):
                    note(f'job "{self._job_id}" is queued. {self._api.jobs.explain(self._job_id)["Reason"]}')

    def _job_if_over(self, path: str) -> Json | None:
        job = self._http.get(path, namespace=self._api.namespace)
        return job if job["Status"] == "dead" else None

    def drain(self, timeout_s: float | None = None) -> None:
        """Waits for the output of the tasks that have started, which ends as they do."""
        for _ in self._copiers:
            self._waiting.put(None)
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        for each in self._copiers:
            each.join(deadline and max(deadline - time.monotonic(), 0))

    def _follow(self, allocs: Sequence[Json]) -> None:
        for alloc in sorted(allocs, key=lambda each: (each["CreateIndex"], len(each["Name"]), each["Name"])):
            if alloc["ID"] not in self._seen and _task_state(alloc).get("StartedAt"):
                self._seen.add(alloc["ID"])
                self._waiting.put(alloc)
                if len(self._copiers) < MAX_FOLLOWED:
                    self._copiers.append(threading.Thread(target=self._copy_in_turn, daemon=True))
                    self._copiers[-1].start()

    def _copy_in_turn(self) -> None:
        while alloc := self._waiting.get():
            errors = threading.Thread(target=self._copy, args=(alloc, True), daemon=True)
            errors.start()
            self._copy(alloc, False)
            errors.join()

    def _copy(self, alloc: Json, is_stderr: bool) -> None:
        rest, on_gap = b"", partial(self._lose_output, alloc, _ROTATED_AWAY)
        read = partial(self._api.allocations.logs, stderr=is_stderr, follow=True, on_gap=on_gap)
        try:
            for chunk in read(alloc["ID"], TASK):
                rest += chunk
                is_held = self._is_many and len(rest) < _LONGEST_LINE_BYTES
                end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1 if is_held else len(rest)
                self._write(rest[:end], is_stderr)
                rest = rest[end:]
        except ClientError as error:
            if not (isinstance(error, ApiError) and "keeps none" in str(error)):  # as when it wrote nothing
                self._lose_output(alloc, str(error))
        self._write(rest + b"\n" if rest else b"", is_stderr)  # only one of many has any held back

    def _lose_output(self, alloc: Json, cause: str) -> None:
        if (loss := (alloc["ID"], cause)) not in self._losses:
            self._losses.add(loss)
            note(f"the output of {alloc['Name']} is incomplete: {cause}")

    def _write(self, data: bytes, is_stderr: bool) -> None:
        out = (sys.stderr if is_stderr else sys.stdout).buffer
        with self._writing:
            try:
                out.write(data)
                out.flush()
            except OSError:  # as after `| head`. It cancels the job, as SIGPIPE would end a local command
                os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
                os.kill(os.getpid(), signal.SIGTERM)

    def _exit_status(self, job: Json, allocs: Sequence[Json]) -> int:
        if job["Outcome"] == "succeeded":
            return CANNOT_RUN if self._losses else 0
        # A gang's other members are stopped by the first that fails, and what was retried does not count.
        last = [each for each in allocs if each["ClientStatus"] == "failed" and not each["NextAllocation"]]
        failed = [each for each in last if each["DesiredStatus"] == "run" or _is_out_of_time(each)]
        if not failed:
            note(
                f'job "{self._job_id}" '
                + (f"failed. {job['StatusDescription']}" if job["Outcome"] else "was stopped")
            )
            return CANNOT_RUN
        return max(self._status_of(each) for each in failed)

    def _status_of(self, alloc: Json) -> int:
        exits = [each for each in _task_state(alloc).get("Events", ()) if each["Type"] == "Terminated"]
        code = exits[-1]["ExitCode"] if exits else 0
        if _is_out_of_time(alloc):
            status = TIMED_OUT
        elif exits and exits[-1]["Signal"]:
            status = 128 + exits[-1]["Signal"]
        elif 0 < code < 256 and exits[-1]["Details"].get("oom_killed") != "true" and not self._is_many:
            return int(code)  # the command has said why, if it wants to
        else:
            status = code if 0 < code < 256 else CANNOT_RUN
        note(f"{alloc['Name']} failed. {troubles(alloc).get(TASK) or alloc['ClientDescription']}")
        return int(status)


def note(message: str) -> None:
    say(f"corral: {message}", err=True)


def _task_state(alloc: Json) -> Json:
    return (alloc["TaskStates"] or {}).get(TASK) or {}


def _is_out_of_time(alloc: Json) -> bool:
    return bool(alloc["ClientDescription"] == "Ran out of time")


def _is_under_way(alloc: Json) -> bool:
    return alloc["DesiredStatus"] == "run" and alloc["ClientStatus"] in ("pending", "running")


def _may_start_writing(alloc: Json) -> bool:
    """Whether it is stopped, and its node has yet to say if it had started. A silent node's is soon lost."""
    return bool(alloc["ClientStatus"] == "pending")
