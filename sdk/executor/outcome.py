"""Reads what came of a call. This is the only place where the caller's process unpickles anything."""

import base64
from contextlib import suppress
from typing import Any, NamedTuple

from corral.sdk import records as r
from corral.sdk.client import Client
from corral.sdk.executor import runner
from corral.sdk.one_off.job import TASK
from corral.sdk.transport import ApiError, ClientError
from corral.sdk.troubles import troubles

_LAST_WORDS_BYTES = 2000


class CallFailed(ClientError):
    """A call's job ended without a result or an exception of the function's. The message says why."""

    def __init__(self, job_id: str, cause: str) -> None:
        super().__init__(job_id, cause)
        self.job_id = job_id

    def __str__(self) -> str:
        return f'job "{self.job_id}" {self.args[1]}'


class RemoteTraceback(Exception):
    """The cause of an exception that a call raised, which shows where in the task that was."""


class Outcome(NamedTuple):
    job_id: str
    trace: str  # "" if the function returned
    packed: bytes

    def result(self) -> Any:
        """Returns what the function returned, or raises what it raised."""
        if not self.trace:
            return runner.unpack(self.packed)
        try:
            error = runner.unpack(self.packed)
        except Exception:
            error = CallFailed(self.job_id, f"raised an exception that cannot be pickled:\n{self.trace}")
        raise error from RemoteTraceback(f'in job "{self.job_id}"\n{self.trace.rstrip()}')


def fetch(client: Client, job: r.JobStub) -> Outcome:
    """Reads the outcome of a job that has ended as it was submitted. Raises CallFailed if it has none."""
    job_id = job["ID"]
    if not (allocs := client.jobs.allocations(job_id)):
        raise CallFailed(job_id, f"never ran. {job['StatusDescription']}".rstrip())
    if silent := [each for each in allocs if each["ClientStatus"] in ("lost", "unknown")]:
        raise CallFailed(job_id, f"was lost, since node {silent[0]['NodeName']} went down")
    alloc = client.allocations.get(max(allocs, key=lambda each: each["CreateIndex"])["ID"])
    # Anyone who may submit jobs can put another in this one's place, but cannot choose its index.
    if alloc["Job"]["JobModifyIndex"] != job["JobModifyIndex"]:
        raise CallFailed(job_id, "was changed by someone else, so its result is not read")
    try:
        log, missing = b"".join(client.allocations.logs(alloc["ID"], TASK)), "its log holds none"
    except ApiError as error:
        if error.status != 404:
            raise
        log, missing = b"", f"node {alloc['NodeName']} has removed it: {error}"
    _, began, rest = log.rpartition(runner.BEGIN)
    text, ended, _ = rest.partition(runner.END)
    if began and ended:
        trace, _, packed = base64.b64decode(text).partition(b"\0")
        return Outcome(job_id, trace.decode(), packed)
    if alloc["ClientStatus"] == "complete":
        raise CallFailed(job_id, f"ended without a result, as {missing}{_last_words(client, alloc)}")
    cause = troubles(alloc).get(TASK) or alloc.get("ClientDescription")
    raise CallFailed(job_id, f"failed on node {alloc['NodeName']}. {cause}{_last_words(client, alloc)}")


def _last_words(client: Client, alloc: r.Allocation) -> str:
    with suppress(ClientError):
        end = b"".join(client.allocations.logs(alloc["ID"], TASK, stderr=True, last_bytes=_LAST_WORDS_BYTES))
        if end.strip():
            return f"\nIts output ends:\n{end.decode(errors='replace').rstrip()}"
    return ""
