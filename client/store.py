"""What the agent remembers across restarts: who it is, and how far each allocation got."""

import fcntl
import sqlite3
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

import msgspec

from corral.client.assignment import Assignment
from corral.client.errors import AgentError
from corral.client.files import write_private
from corral.client.reports import Report
from corral.client.restarts import RestartBudget
from corral.config.directories import PASSABLE, PRIVATE, make_directory
from corral.fsm.records.base import Record


class Identity(Record, frozen=True):
    id: str
    secret_id: str


class Bookmark(Record, frozen=True):
    """What a later agent needs, beside a task's state, to go on with it."""

    is_prepared: bool = False
    run_id: str = ""  # from just before a start until its exit is on record
    order: int = 0  # that it has yet to carry out
    not_before_s: float = 0.0  # Unix time
    rendered: Mapping[str, str] = {}  # the digest of each template that is watched, by destination
    budget: RestartBudget = msgspec.field(default_factory=lambda: RestartBudget(time.time()))


class Progress(Record, frozen=True):
    report: Report
    alloc: Assignment | None = None  # until it ends, so that it can be taken back with no server there
    bookmarks: Mapping[str, Bookmark] = {}


class Store:
    """Each write is on disk when it returns. If one fails, `open` ends with an AgentError."""

    def __init__(self, identity: Identity, database: sqlite3.Connection) -> None:
        self.identity = identity
        self._database = database

    @classmethod
    @contextmanager
    def open(cls, data_dir: Path) -> Iterator[Self]:
        state = data_dir / "state"
        make_directory(data_dir, PASSABLE)
        make_directory(state, PRIVATE)
        path = state / "allocations.db"
        with ExitStack() as held:
            try:
                fcntl.flock(held.enter_context(open(state / "lock", "wb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise AgentError(f"{data_dir}: another node agent is using this data directory") from None
            identity = _identity(state / "identity.json")
            path.touch(mode=0o600)
            try:
                database = held.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
                database.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    "CREATE TABLE IF NOT EXISTS allocations (id TEXT PRIMARY KEY, progress BLOB NOT NULL)"
                )
                yield cls(identity, database)
            except sqlite3.Error as error:
                raise AgentError(f"{path}: {error}") from None

    def load(self) -> list[Progress]:
        rows = self._database.execute("SELECT progress FROM allocations")
        return [msgspec.json.decode(progress, type=Progress) for (progress,) in rows]

    def save(self, progress: Progress) -> None:
        row = progress.report.id, msgspec.json.encode(progress)
        self._database.execute("INSERT OR REPLACE INTO allocations VALUES (?, ?)", row)

    def forget(self, alloc_id: str) -> None:
        self._database.execute("DELETE FROM allocations WHERE id = ?", (alloc_id,))


def _identity(path: Path) -> Identity:
    if not path.exists():
        write_private(path, msgspec.json.encode(Identity(str(uuid.uuid4()), str(uuid.uuid4()))))
    try:
        return msgspec.json.decode(path.read_bytes(), type=Identity)
    except msgspec.DecodeError as error:
        raise AgentError(f"{path} is damaged ({error}). Remove it to join as a new node.") from None
