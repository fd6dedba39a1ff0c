"""Why the tasks of an allocation fail, as their events tell it."""

from collections.abc import Mapping
from typing import Any

_OUT_OF_TIME = "Time Limit Exceeded"
_CONSEQUENCES = ("Restarting", "Not Restarting", "Killing", "Killed", "Alloc Unhealthy")


def troubles(alloc: Mapping[str, Any]) -> dict[str, str]:
    """Returns the cause for each task that has failed, is to be restarted after a failure, or is held up."""
    found = {}
    for task, state in (alloc.get("TaskStates") or {}).items():
        events = state["Events"]
        kinds = [event["Type"] for event in events]
        last = kinds[-1] if kinds else ""
        if _OUT_OF_TIME in kinds:
            found[task] = _told(events[kinds.index(_OUT_OF_TIME)])
        elif state["Failed"] or (last == "Restarting" and "Restart Signaled" not in kinds[-3:]):
            cause = next((each for each in reversed(events) if each["Type"] not in _CONSEQUENCES), None)
            found[task] = _told(cause or events[-1]) if events else "failed"
        elif last == "Alloc Unhealthy" or (last == "Template" and state["State"] == "pending"):
            found[task] = _told(events[-1])
    return found


def _told(event: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, (event["Type"], event["DisplayMessage"])))
