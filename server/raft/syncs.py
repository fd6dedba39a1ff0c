"""When the journal is synced."""

from collections.abc import Callable
from math import inf

from corral.server.io.clock import Clock
from corral.server.raft import guards
from corral.server.raft.storage.journal import Journal
from corral.server.raft.tuning import Tuning


class Syncs:
    def __init__(self, journal: Journal, wake: Callable[[], None], clock: Clock, tuning: Tuning) -> None:
        self._journal = journal
        self._wake = wake
        self._clock = clock
        self._tuning = tuning
        self._save_notes_at = inf
        self._stalled_at = inf

    @property
    def deadline(self) -> float:
        journal = self._journal
        if journal.is_syncing and not journal.has_unsynced_vote:
            return self._stalled_at
        return -inf if journal.dirty else self._save_notes_at

    def tick(self) -> None:
        """Counts the sync that has ended, and begins the next."""
        journal, now = self._journal, self._clock.monotonic()
        journal.notice_sync()
        guards.sync_vote(journal)
        if journal.is_syncing and now >= self._stalled_at:
            # The loop waits, so this server falls silent, and a leader is replaced.
            journal.sync()
        if not journal.is_syncing and (journal.dirty or now >= self._save_notes_at):
            self._save_notes_at, self._stalled_at = inf, now + self._tuning.stalled_sync_s
            journal.begin_sync(self._wake)

    def plan_notes(self) -> None:
        """Has the commit index and the peers' promises saved soon after they change.

        Without this, a restart would forget the last write before a lull, and who had stored it.
        """
        if not self._journal.has_unsaved_notes:
            self._save_notes_at = inf
        elif self._save_notes_at == inf:
            self._save_notes_at = self._clock.monotonic() + self._tuning.save_notes_s
