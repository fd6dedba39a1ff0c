"""The bodies of the requests to restart and to signal a task, which servers pass on to its node."""

from corral.fsm.records.base import Record


class RestartRequest(Record, frozen=True):
    task_name: str = ""
    all_tasks: bool = False


class SignalRequest(Record, frozen=True):
    task: str = ""
    signal: str = ""
