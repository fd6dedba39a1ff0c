"""What corral's own agent can run. A mistake in a task's Config is found here, and not on the node."""

from corral.api.findings import Findings, did_you_mean, quoted
from corral.fsm.records.task import Task

RAW_EXEC = "raw_exec"
_RAW_EXEC_KEYS = ("command", "args")


def check_config(task: Task, path: str, errors: Findings) -> None:
    if task.driver != RAW_EXEC:
        return
    command, args = task.config.get("command"), task.config.get("args", [])
    if command is None:
        found = ", ".join(map(quoted, list(task.config)[:10])) or "nothing"
        errors.add(f"{path}.Config.command", f"is missing, and {RAW_EXEC} needs it; Config holds {found}")
    elif not command or not _is_argument(command):
        errors.add(f"{path}.Config.command", "must be a string that is not empty and holds no NUL")
    if not isinstance(args, list) or not all(
        isinstance(each, int | float) or _is_argument(each) for each in args
    ):
        errors.add(f"{path}.Config.args", "must be a list of strings that hold no NUL, or of numbers")


def add_driver_warnings(task: Task, path: str, warnings: Findings) -> None:
    if task.driver != RAW_EXEC:
        warnings.add(
            f"{path}.Driver",
            f"corral's agent has only {RAW_EXEC}; the task waits for a node with {quoted(task.driver)}",
        )
        return
    for key in task.config:
        if key not in _RAW_EXEC_KEYS:
            hint = "" if warnings.full else did_you_mean(key, _RAW_EXEC_KEYS)
            warnings.add(
                f"{path}.Config[{quoted(key)}]", f"is stored, but {RAW_EXEC} does not act on it{hint}"
            )


def _is_argument(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
