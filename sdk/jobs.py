"""`Client.jobs`: running, changing and reading jobs."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from corral.sdk import records as r
from corral.sdk.endpoints import Endpoints, segment

if TYPE_CHECKING:
    from corral.sdk.sessions import ExecSession


class Jobs(Endpoints):
    def list(self, prefix: str = "") -> Sequence[r.JobStub]:
        return cast(Sequence[r.JobStub], self._get("jobs", prefix=prefix))

    def watch(self, prefix: str = "", *, after: int, wait_s: int = 30) -> tuple[Sequence[r.JobStub], int]:
        """Returns the list and its index, once a job has changed since `after`, or else in `wait_s`."""
        return self._transport.watch("/v1/jobs", after=after, wait_s=wait_s, **self._query(prefix=prefix))

    def get(self, job_id: str) -> r.Job:
        return cast(r.Job, self._get(_job(job_id)))

    def parse(self, text: str, variables: str = "") -> dict[str, Any]:
        """Has a server read a job file in HCL. `variables` is the text of a variables file."""
        return dict(self._put("jobs/parse", {"JobHCL": text, "Variables": variables}))

    def run(self, job: Mapping[str, Any], *, check_index: int | None = None) -> r.Receipt:
        """Registers a job. With `check_index`, only if that is its JobModifyIndex; 0 if it must be new."""
        body = {"Job": job, "EnforceIndex": check_index is not None, "JobModifyIndex": check_index or 0}
        return cast(r.Receipt, self._put("jobs", body, namespace=home_of(job, self._namespace)))

    def plan(self, job: Mapping[str, Any]) -> r.Plan:
        path = _job(str(_field(job, "id") or _field(job, "name") or "-"), "plan")
        body = {"Job": job, "Diff": True}
        return cast(r.Plan, self._put(path, body, namespace=home_of(job, self._namespace)))

    def stop(self, job_id: str, *, purge: bool = False, no_shutdown_delay: bool = False) -> r.Receipt:
        """Stops a job. If there is none of that id, the receipt has no `EvalID`."""
        return cast(
            r.Receipt, self._send("DELETE", _job(job_id), purge=purge, no_shutdown_delay=no_shutdown_delay)
        )

    def scale(self, job_id: str, group: str, count: int) -> r.Receipt:
        return cast(r.Receipt, self._put(_job(job_id, "scale"), {"Target": {"Group": group}, "Count": count}))

    def revert(self, job_id: str, version: int) -> r.Receipt:
        return cast(r.Receipt, self._put(_job(job_id, "revert"), {"JobVersion": version}))

    def evaluate(self, job_id: str, *, force_reschedule: bool = False) -> r.Receipt:
        body = {"EvalOptions": {"ForceReschedule": force_reschedule}}
        return cast(r.Receipt, self._put(_job(job_id, "evaluate"), body))

    def retry_failed(self, job_id: str) -> r.Receipt:
        """Runs a batch job's failed indexes again, and none that has succeeded."""
        return cast(r.Receipt, self._put(_job(job_id, "retry"), {"Failed": True}))

    def dispatch(
        self, job_id: str, *, meta: Mapping[str, str] = {}, payload: bytes = b"", idempotency_token: str = ""
    ) -> r.Dispatched:
        body = {"Meta": dict(meta), "Payload": b64encode(payload).decode()}
        path = _job(job_id, "dispatch")
        return cast(r.Dispatched, self._put(path, body, idempotency_token=idempotency_token))

    def force_periodic(self, job_id: str) -> r.Receipt:
        return cast(r.Receipt, self._put(_job(job_id, "periodic/force")))

    def actions(self, job_id: str) -> Sequence[r.Action]:
        return cast(Sequence[r.Action], self._get(_job(job_id, "actions")))

    def action(self, job_id: str, name: str, alloc_id: str, task: str, *, tty: bool = False) -> "ExecSession":
        """Starts one of a task's actions in an allocation of the job."""
        return self._open_session(_job(job_id, "action"), action=name, allocID=alloc_id, task=task, tty=tty)

    def explain(self, job_id: str) -> r.Explanation:
        return cast(r.Explanation, self._get(_job(job_id, "explain")))

    def versions(self, job_id: str) -> Sequence[r.Job]:
        """Returns the job's versions, newest first."""
        return cast(Sequence[r.Job], self._get(_job(job_id, "versions"))["Versions"])

    def allocations(self, job_id: str) -> Sequence[r.AllocationStub]:
        return cast(Sequence[r.AllocationStub], self._get(_job(job_id, "allocations")))

    def evaluations(self, job_id: str) -> Sequence[r.Evaluation]:
        return cast(Sequence[r.Evaluation], self._get(_job(job_id, "evaluations")))

    def deployments(self, job_id: str) -> Sequence[r.Deployment]:
        """Returns the job's deployments, newest first."""
        return cast(Sequence[r.Deployment], self._get(_job(job_id, "deployments")))

    def wait(self, job_id: str, *, timeout_s: float | None = None) -> r.Job:
        """Returns the job once it is dead: finished, failed or stopped."""
        return cast(r.Job, self._wait(_job(job_id), ("pending", "running"), timeout_s))


def home_of(job: Mapping[str, Any], namespace: str) -> str:
    """Returns the namespace that the job goes to: as in Nomad, its own if it names one."""
    return str(_field(job, "namespace") or namespace)


def _field(job: Mapping[str, Any], name: str) -> object:
    return next((value for key, value in job.items() if key.lower() == name), None)


def _job(job_id: str, *rest: str) -> str:
    return "/".join(("job", segment(job_id), *rest))
