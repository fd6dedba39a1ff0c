"""The checks that pysyncobj leaves out, one function each.

Each says what goes wrong without it. Callers reach them as `guards.name`, so that a test can
take one out and watch that happen.
"""

from collections.abc import Collection, Sequence

from corral.server.raft.peers.messages import AppendEntries, AppendRejected, PreVoteRequest
from corral.server.raft.storage import chain
from corral.server.raft.storage.chain import Fingerprint
from corral.server.raft.storage.entries import COMMANDS, MEMBERS, NO_OP, Promise
from corral.server.raft.storage.journal import Journal
from corral.server.raft.storage.snapshot_file import SnapshotHeader
from corral.server.raft.tuning import Tuning


def sync_vote(journal: Journal) -> None:
    """Syncs a new term or vote before this server says anything more.

    A vote is a promise, and the library never syncs what it promised. Votes are rare, so the loop waits.
    """
    if journal.has_unsynced_vote:
        journal.sync()


def synced_part(index: int, journal: Journal) -> int:
    """Returns how much of the log up to `index` this server may vouch for.

    The library counts an entry as stored once it is in memory, on a follower and on the leader alike.
    """
    return min(index, journal.durable_index)


def is_from_this_term(reply_term: int, term: int) -> bool:
    """Whether a reply belongs to the present term.

    The library's acknowledgements carry no term. A late one, for entries that have since been replaced, would
    count towards committing their replacements.
    """
    return reply_term == term


def is_first_vote(voter: str, counted: Collection[str]) -> bool:
    """Whether this voter has yet to be counted.

    The library counts votes, not voters, so a repeated message could make a majority.
    """
    return voter not in counted


def is_from_deposed_leader(message_term: int, term: int) -> bool:
    """Whether a message comes from the leader of an older term, which must be told.

    The library ignores a leader of an older term without telling it. That leader would go on taking writes it
    cannot commit, and never get this server back as a follower.
    """
    return message_term < term


def would_vote_for(request: PreVoteRequest, journal: Journal, *, has_live_leader: bool) -> bool:
    """Whether to grant a pre-vote.

    In the library, a server that was cut off raises its term on every timeout and deposes a healthy leader
    when it returns. Here it must first hear that it could win.
    """
    is_up_to_date = (request.last_term, request.last_index) >= (journal.last_term, journal.last_index)
    return not has_live_leader and is_up_to_date


def holds_no_pickle(append: AppendEntries) -> bool:
    """Whether all entries are of our own kinds.

    The library unpickles some kinds of entry, which would run code of the sender's choosing.
    """
    return all(data.startswith((NO_OP, COMMANDS, MEMBERS)) for _, data in append.entries)


def without_stored_entries(append: AppendEntries, journal: Journal) -> AppendEntries:
    """Returns an append without the entries that this log already has.

    The library cuts its log back to wherever an append starts, even if nothing conflicts. A repeated append
    would erase later entries that this server has already acknowledged.
    """
    index, term, hash = append.prev_index, append.prev_term, append.prev_hash
    for entry_term, data in append.entries[: max(0, journal.last_index - index)]:
        entry_hash = chain.next_hash(hash, entry_term, data)
        if index + 1 > journal.commit_index and not journal.holds(index + 1, entry_term, entry_hash):
            break
        index, term, hash = index + 1, entry_term, entry_hash
    fresh = append.entries[index - append.prev_index :]
    return AppendEntries(append.term, append.attempt, index, term, fresh, append.commit_index, hash)


def mismatch(append: AppendEntries, journal: Journal) -> int | None:
    """Returns the index at which this log fails to match an append, or None if it matches.

    The library compares only the term of the entry before an append, which two leaders may share if a server
    has forgotten a vote. This compares hashes, of that entry or of the last in the append that is committed
    here.
    """
    index, term, hash = append.prev_index, append.prev_term, append.prev_hash
    for entry_term, data in append.entries[: max(0, journal.commit_index - index)]:
        index, term, hash = index + 1, entry_term, chain.next_hash(hash, entry_term, data)
    return None if index < journal.first_index or journal.holds(index, term, hash) else index


def holds_committed(committed: Fingerprint | None, journal: Journal) -> bool:
    """Whether this log has the last entry that a peer has committed.

    A peer that has committed entries which this log lacks has another history. No append need ever reach
    those entries, so it would go on serving them, and its answers would count.
    """
    if committed is None:
        return True  # Its release does not say.
    if committed.position < journal.first_index:
        return journal.opening_at(committed.position) == committed.opening
    return journal.holds(committed.position, committed.term, committed.hash)


def commit_only_what_matches(leader_commit_index: int, matched_index: int) -> int:
    """Returns how far a follower may commit.

    The library takes the leader's commit index for its own log, even the part never compared with the
    leader's. It would apply leftovers from a deposed leader.
    """
    return min(leader_commit_index, matched_index)


def resume_point(append: AppendEntries, journal: Journal) -> int:
    """Returns the index from which the leader should send again.

    On a conflict the library steps back one entry per round trip. What is committed is sure to match, so go
    straight there.
    """
    return (journal.last_index if append.prev_index > journal.last_index else journal.commit_index) + 1


def answers_latest_attempt(rejection: AppendRejected, attempt: int) -> bool:
    """Whether a rejection is of the latest attempt, and so worth acting on.

    When one append is rejected, so are those already sent after it. Acting on each would undo the step back,
    or send the same entries again for every one.
    """
    return rejection.attempt == attempt


def cursor_after_ack(cursor: int, acknowledged_index: int) -> int:
    """Returns the next index to send after an acknowledgement.

    The library rewinds to each acknowledgement, and sends again all that is still on its way.
    """
    return max(cursor, acknowledged_index + 1)


def window_has_room(unacknowledged_sizes: Sequence[int], tuning: Tuning) -> bool:
    """Whether another append may be sent to a follower.

    The library sends all it has at once, so a slow follower would fill the leader's memory.
    """
    return (
        len(unacknowledged_sizes) < tuning.window_messages and sum(unacknowledged_sizes) < tuning.window_bytes
    )


def needs_snapshot(cursor: int, journal: Journal) -> bool:
    """Whether a follower needs entries that have been trimmed.

    The library's own transfer spins while a snapshot is being written, and acknowledges one that failed to
    load. It is never asked for entries that have been trimmed, so it never starts.
    """
    return cursor <= journal.first_index


def snapshot_is_news(last_index: int, last_term: int, last_hash: bytes, journal: Journal) -> bool:
    """Whether a snapshot goes beyond this log.

    Installing a snapshot drops the log. One that is late or repeated would take with it later entries that
    this server has already acknowledged.
    """
    return last_index > journal.commit_index and not journal.holds(last_index, last_term, last_hash)


def snapshot_continues(snapshot: SnapshotHeader, journal: Journal) -> bool:
    """Whether a snapshot includes what this server has committed.

    A snapshot of another history would erase the only copy of what this server has committed.
    """
    index = journal.commit_index
    return chain.opening_at(snapshot.openings, index) == journal.opening_at(index)


def may_change_members(journal: Journal, term_first_index: int) -> bool:
    """Whether the leader may begin a change of members.

    Majorities of two member lists overlap only if the lists differ by one server. So the last change must be
    committed, and so must an entry of this term, which rules out any change that an earlier leader left on
    other servers.
    """
    commit_index = journal.commit_index
    return commit_index >= term_first_index and journal.members_at(commit_index) == journal.members


def may_have_forgotten(abstains: bool) -> bool:
    """Whether this server must neither vote nor be counted.

    A server that lost its disk would elect a leader without the entries it had acknowledged, or help a leader
    that it had voted out to commit. It counts for nothing until it has caught up.
    """
    return abstains


def has_forgotten(promise: Promise, journal: Journal) -> bool:
    """Whether this server is behind what a peer once saw of it.

    An old copy of a data directory looks sound, and its server would do the harm of one that has lost its
    disk. Only a peer that saw it get further can tell.
    """
    last_entry = journal.last_term, journal.last_index
    return journal.term < promise.term or last_entry < (promise.last_term, promise.last_index)
