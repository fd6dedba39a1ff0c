"""corral: a Raft-replicated workload scheduler that speaks Nomad's API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from corral.sdk import ApiError, Client, ClientError, EventsMissed, Unreachable, records
    from corral.sdk.executor.executor import Executor
    from corral.sdk.executor.outcome import CallFailed

__version__ = "0.1.0"
__all__ = [
    "ApiError",
    "CallFailed",
    "Client",
    "ClientError",
    "EventsMissed",
    "Executor",
    "Unreachable",
    "records",
]

# Apart from the rest, which node agents load too.
_HOMES = {"CallFailed": "corral.sdk.executor.outcome", "Executor": "corral.sdk.executor.executor"}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        """The client loads on first use, since every module of the package imports this one."""
        if name not in __all__:
            raise AttributeError(f"module 'corral' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "corral.sdk")), name)
