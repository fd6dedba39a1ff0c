"""Variables, as the API shows them."""

from corral.api.views.fields import go_duration, wire_fields
from corral.fsm.records.variable import Lock, Variable
from corral.jobspec.decoding import Json


def variable_view(variable: Variable) -> Json:
    """Shows a variable that has been opened."""
    view = wire_fields(variable)
    del view["Sealed"]
    return view


def variable_stub(variable: Variable) -> Json:
    stub = variable_view(variable)
    del stub["Items"]
    return stub


def lock_view(lock: Lock | None) -> Json:
    """Returns what a lock adds to its variable. Its id is only for the holder, and for management tokens."""
    if lock is None:
        return {}
    return {"Lock": {"TTL": go_duration(lock.ttl), "LockDelay": go_duration(lock.lock_delay), "ID": lock.id}}
