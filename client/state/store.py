"""What the agent remembers across restarts: who it is, and how far each allocation got."""

import asyncio
import fcntl
import logging
import sqlite3
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal, Self

import msgspec

from corral.client.errors import AgentError
from corral.client.linux.files import read_json, sync_directory, write_private
from corral.client.state.assignment import AssignedAlloc
from corral.client.state.ballast import Ballast
from corral.client.state.group_sync import GroupSync
from corral.client.state.reports import StatusReport
from corral.client.state.restarts import RestartBudget
from corral.config.directories import PASSABLE, PRIVATE, make_directory
from corral.fsm.records.base import Record

log = logging.getLogger(__name__)

_IDENTITY_FILE = "state/identity.json"
# Unlike a REPLACE, it leaves the index alone, and the pages that have not changed.
_UPSERT = "INSERT INTO allocations VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET progress = ?2"


class NodeIdentity(Record, frozen=True):
    id: str
    secret_id: str


class TaskLocalState(Record, frozen=True):
    """What a later agent needs, beside a task's state, to go on with it."""

    is_prepared: bool = False
    secrets: Literal["disk", "memory", "gone"] = "disk"  # where those of a task that is prepared are
    run_id: str = ""  # from just before a start until its exit is on record
    run_boot_id: str = ""  # of the machine, at that start
    interrupt: int = msgspec.field(default=0, name="Order")  # that it has yet to carry out
    not_before_s: float = 0.0  # Unix time
    rendered: Mapping[str, str] = {}  # the digest of each template that is watched, by destination
    budget: RestartBudget = msgspec.field(default_factory=lambda: RestartBudget(time.time()))
    # The positions of the artifacts that put something in `secrets/`. None if that was not recorded.
    secret_artifacts: tuple[int, ...] | None = None


class StoredAlloc(Record, frozen=True):
    report: StatusReport
    alloc: AssignedAlloc | None = None  # until it is cleaned up, so that a restart needs no server
    local_states: Mapping[str, TaskLocalState] = msgspec.field(default={}, name="Bookmarks")


class Store:
    """The agent's database. A write outlasts the agent when it returns, and a power cut once it is `synced`.

    If the disk and the ballast are used up, it waits in memory, and `caught_up` is clear. Any other failure
    ends `open` with an AgentError.
    """

    def __init__(
        self, identity: NodeIdentity, database: sqlite3.Connection, ballast: Ballast, syncs: GroupSync
    ) -> None:
        self.identity = identity
        self.caught_up = asyncio.Event()
        self.caught_up.set()
        self._database = database
        self._ballast = ballast
        self._syncs = syncs
        self._unwritten: dict[str, bytes | None] = {}  # the latest of each allocation; None deletes it
        self._holds_ended_jobs = True  # in the write-ahead log

    @classmethod
    @contextmanager
    def open(cls, data_dir: Path) -> Iterator[Self]:
        state = data_dir / "state"
        make_directory(data_dir, PASSABLE)
        make_directory(state, PRIVATE)
        path = state / "allocations.db"
        with ExitStack() as held:
            held.enter_context(lock_state(data_dir))
            identity = _identity(data_dir)
            path.touch(mode=0o600)
            try:
                database = held.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
                # With an exclusive lock it needs no index file, and so opens on a full disk.
                database.executescript(
                    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                    "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
                    "CREATE TABLE IF NOT EXISTS allocations (id TEXT PRIMARY KEY, progress BLOB NOT NULL)"
                )
                # NORMAL leaves out one sync, that of the write-ahead log after each commit. We make that one.
                syncs = held.enter_context(closing(GroupSync(state / "allocations.db-wal")))
                sync_directory(state)
                store = cls(identity, database, Ballast(state / "reserve"), syncs)
                store._erase_free_pages()
                store.maintain()
                yield store
                store._catch_up()
            except sqlite3.Error as error:
                raise AgentError(f"{path}: {error}") from None

    def load(self) -> list[StoredAlloc]:
        rows = self._database.execute("SELECT progress FROM allocations")
        return [msgspec.json.decode(row, type=StoredAlloc) for (row,) in rows]

    def save(self, stored: StoredAlloc) -> None:
        self._unwritten[stored.report.id] = msgspec.json.encode(stored)
        self._holds_ended_jobs |= stored.alloc is None
        self._catch_up()

    def forget(self, alloc_id: str) -> None:
        self._unwritten[alloc_id] = None
        self._catch_up()

    async def synced(self) -> None:
        """Returns once all is on the disk that it had room for. Raises AgentError."""
        await self._syncs.wait()

    def maintain(self) -> None:
        """Writes what waits, and erases the jobs of ended allocations, which may hold secrets."""
        self._syncs.check()
        self._catch_up()
        if self.caught_up.is_set():
            if self._holds_ended_jobs:
                self._holds_ended_jobs = not self._fits("PRAGMA wal_checkpoint(TRUNCATE)")
            self._ballast.refill()

    def _erase_free_pages(self) -> None:
        """Erases, once, what was deleted from a database that was written without `secure_delete`."""
        if not self._database.execute("PRAGMA user_version").fetchone()[0] and self._fits("VACUUM"):
            self._fits("PRAGMA user_version = 1")

    def _catch_up(self) -> None:
        for alloc_id, row in list(self._unwritten.items()):
            while not self._write(alloc_id, row):
                if not self._ballast.draw():
                    if self.caught_up.is_set():
                        log.error("the disk is full, so no task starts until the agent's state fits again")
                    self.caught_up.clear()
                    return
            del self._unwritten[alloc_id]
            self._syncs.note_write()
        self.caught_up.set()

    def _write(self, alloc_id: str, row: bytes | None) -> bool:
        if row is None:
            return self._fits("DELETE FROM allocations WHERE id = ?", (alloc_id,))
        return self._fits(_UPSERT, (alloc_id, row))

    def _fits(self, statement: str, values: Sequence[object] = ()) -> bool:
        """Runs the statement, and returns whether the disk had room for it."""
        try:
            self._database.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
            return False
        return True


@contextmanager
def lock_state(data_dir: Path) -> Iterator[None]:
    """Keeps other agents out of the data directory. Raises AgentError or OSError."""
    with open(data_dir / "state/lock", "wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AgentError(f"{data_dir}: another node agent is using this data directory") from None
        yield


def stored_identity(data_dir: Path) -> NodeIdentity | None:
    return read_json(data_dir / _IDENTITY_FILE, NodeIdentity, "Remove it to join as a new node.")


def _identity(data_dir: Path) -> NodeIdentity:
    if (identity := stored_identity(data_dir)) is None:
        identity = NodeIdentity(str(uuid.uuid4()), str(uuid.uuid4()))
        write_private(data_dir / _IDENTITY_FILE, msgspec.json.encode(identity))
    return identity
