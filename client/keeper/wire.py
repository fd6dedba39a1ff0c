"""What an agent asks of the keeper: one line of JSON at a time on a connection, answered by one line.

A keeper may be older than the agent that finds it, so these shapes only ever gain optional fields.
"""

from msgspec import Struct

from corral.client.allocdir.logs import LogSpec

MAX_LINE_BYTES = 2**26
BACKLOG = 4096  # a restarted agent asks after all its tasks at once
RUNS = "runs"  # in the state directory


class _TaggedRequest(Struct, frozen=True, tag=True):
    pass


class Account(Struct, frozen=True):
    uid: int
    gid: int
    groups: list[int]


class Sandbox(Struct, frozen=True):
    holder: str  # the token of the process whose namespaces these are
    capabilities: tuple[int, ...] = ()
    private_mounts: tuple[str, ...] = ()  # beneath which the node's later mounts must not show


class Start(_TaggedRequest, frozen=True):
    run_id: str
    argv: list[str]
    env: dict[str, str]
    directory: str
    logs: LogSpec
    account: Account | None
    join: tuple[str, ...]
    affinity: tuple[int, ...]
    network_namespace: str = ""
    sandbox: Sandbox | None = None  # in which `argv` and `directory` are then found. It ends with the run


class WaitForExit(_TaggedRequest, frozen=True, tag="Wait"):
    run_id: str


class Send(_TaggedRequest, frozen=True):
    run_id: str
    number: int
    to_group: bool


class Forget(_TaggedRequest, frozen=True):
    """Removes a run, and first kills it if it is alive."""

    run_id: str


class Find(_TaggedRequest, frozen=True):
    prefix: str


class Stay(_TaggedRequest, frozen=True):
    """Keeps the keeper from leaving while the connection lasts."""

    then_kill_all: bool


KeeperRequest = Start | WaitForExit | Send | Forget | Find | Stay


class KeeperReply(Struct, frozen=True, omit_defaults=True):
    error: str = ""
    failures: dict[str, str] = {}  # by what each is about
    status: int | None = None  # negative for a signal, and None if it is not known
    pid: int = 0  # the keeper's own
    run_ids: tuple[str, ...] = ()
    knows_namespaces: bool = False  # an older keeper would pass over them, and run the task outside
    keeps_connections: bool = False  # an older keeper answers only the first request on each
