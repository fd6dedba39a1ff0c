"""A replicated log on pysyncobj, with its own storage and transport. See docs/raft.md."""

from corral.server.raft.applier import StateMachine
from corral.server.raft.errors import (
    NotLeader,
    OutcomeUnknown,
    Overloaded,
    RaftError,
    StorageError,
    Unreachable,
)
from corral.server.raft.node import Raft
from corral.server.raft.tuning import Tuning

__all__ = [
    "NotLeader",
    "OutcomeUnknown",
    "Overloaded",
    "Raft",
    "RaftError",
    "StateMachine",
    "StorageError",
    "Tuning",
    "Unreachable",
]
