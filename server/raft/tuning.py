"""Timeouts and limits."""

from dataclasses import dataclass

MB = 1024 * 1024

# Not tunable: every server must be able to receive what any other may send.
MAX_PAYLOAD_BYTES = 32 * MB


@dataclass(frozen=True, kw_only=True)
class Tuning:
    heartbeat_s: float = 0.05
    # News of a commit waits this long for entries to travel with, unless a read may need it.
    commit_notice_s: float = 0.003
    # Nor does it wait if the entry is this large, so that the followers apply it while the leader does.
    commit_notice_bytes: int = 4096
    # A follower gives up on a silent leader after one to one and a half times this long.
    # A leader gives up on a silent majority after twice this long.
    election_timeout_s: float = 0.4
    # With no leader to wait for, a server asks for pre-votes after a random delay up to this long.
    leaderless_pre_vote_s: float = 0.15
    # When the leader's connection closes, its followers ask in turn instead, this far apart.
    pre_vote_turn_s: float = 0.05
    # After a start, a server waits this long at most for absent members before it votes. See abstention.py.
    hello_wait_s: float = 0.5
    # The commit index and what peers have promised get a sync of their own after this long without one.
    save_notes_s: float = 0.2
    # A server goes on answering during a sync, unless it takes this long.
    stalled_sync_s: float = 3.0
    redial_s: float = 0.05
    connection_timeout_s: float = 3.0
    # A leader takes no writes while it hands over, and gives that up after this long.
    handover_s: float = 1.0
    # A server that has not caught up after this long is not added.
    catch_up_s: float = 600.0

    # A command waits this many turns of the loop, so that requests which have already arrived share its
    # sync. On an idle server that takes microseconds.
    gather_turns: int = 3
    # A command larger than this has an entry to itself. Also the size of one append message.
    entry_bytes: int = MB // 2
    # Proposed and not yet applied. Beyond either, `propose` raises Overloaded.
    max_pending_commands: int = 65_536
    max_pending_bytes: int = 64 * MB
    # Sent to one follower and not yet acknowledged. Beyond either, it gets only heartbeats.
    window_messages: int = 128
    window_bytes: int = 4 * MB
    # Beyond these, `call` and `read_barrier` raise Overloaded.
    max_open_calls: int = 16_384
    max_waiting_reads: int = 65_536
    # Applying yields to the loop after either.
    apply_slice_s: float = 0.01
    apply_slice_commands: int = 1024

    segment_bytes: int = 8 * MB
    # A snapshot is due after either, once the log has also grown by this share of the last one's size.
    snapshot_after_entries: int = 16_384
    snapshot_after_bytes: int = 32 * MB
    snapshot_after_share: float = 0.5
    snapshot_chunk_bytes: int = MB
    # The log kept behind a snapshot, so that a follower slightly behind does not need it.
    trailing_entries: int = 1024
    trailing_bytes: int = 8 * MB
