"""A variable: secret items under a path. And the lock that may be held on it."""

from collections.abc import Mapping

from corral.fsm.records.base import Index, Nanoseconds, Record
from corral.fsm.records.namespace import DEFAULT_NAMESPACE
from corral.fsm.records.secret import SealedSecret

VariableKey = tuple[str, str]  # namespace, path


class Variable(Record, frozen=True):
    namespace: str = DEFAULT_NAMESPACE
    path: str = ""
    items: Mapping[str, str] = {}
    create_index: Index = 0
    modify_index: Index = 0
    create_time: Nanoseconds = 0
    modify_time: Nanoseconds = 0
    sealed: SealedSecret = None  # the items

    @property
    def key(self) -> VariableKey:
        return self.namespace, self.path


class Lock(Record, frozen=True):
    """A lock on a variable. It is stored apart, so that a renewal wakes no reader of that."""

    namespace: str
    path: str
    id: str  # whoever knows it is the holder
    ttl: Nanoseconds
    lock_delay: Nanoseconds  # how long it stays taken after that
    create_index: Index = 0
    modify_index: Index = 0  # of the last renewal

    @property
    def key(self) -> VariableKey:
        return self.namespace, self.path

    def __repr__(self) -> str:
        return f"Lock({self.key!r})"
