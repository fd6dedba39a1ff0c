"""A data directory as a whole: opening it at boot, and making it a cluster's only member."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import closing
from random import Random
from typing import NamedTuple

from corral.server.disk import Disk
from corral.server.raft.entries import Entry, pack_members
from corral.server.raft.errors import StorageError
from corral.server.raft.journal import CLUSTER_ID_BYTES, Journal
from corral.server.raft.snapshots import Snapshots, join_to_journal, newest_snapshot
from corral.server.raft.tuning import Tuning

log = logging.getLogger(__name__)


class Survivor(NamedTuple):
    """What a stopped server's directory holds."""

    address: str
    members: tuple[str, ...]
    last_term: int
    last_index: int
    was_catching_up: bool


async def open_directory(
    disk: Disk,
    journal: Journal,
    snapshots: Snapshots,
    address: str,
    first_members: Sequence[str],
    random: Random,
) -> None:
    """Load the journal and the snapshot, or begin afresh. A server that joins has no `first_members`."""
    has_journal = await disk.run(journal.load)
    if has_journal and journal.address != address:
        raise StorageError(
            f"{disk.path('')} belongs to a cluster of {', '.join(journal.members) or 'unknown servers'}, as "
            f"{journal.address} and not {address}. Use the address that this server had before."
        )
    await snapshots.recover(has_journal=has_journal)
    if not has_journal:
        journal.create(
            first_members,
            address=address,
            cluster_id=_first_cluster_id(first_members, random),
            abstains=len(first_members) != 1,
        )
    members = ", ".join(journal.members)
    if first_members and journal.members and journal.members != tuple(first_members):
        log.warning("using the stored members, %(members)s, not the peers given", {"members": members})
    if journal.abstains and first_members:
        log.info(
            "%(server)s votes once all of %(members)s prove to be new, or a leader brings it up to date",
            {"server": address, "members": members},
        )
    elif address not in journal.members:
        log.info(
            "%(server)s waits to join. If it is not a member: corral operator raft add-peer %(server)s",
            {"server": address},
        )


def recover_alone(disk: Disk, random: Random, *, dry_run: bool = False) -> Survivor:
    """Make a stopped server the only member of a new cluster, which keeps its whole log.

    Returns what it held before. Raises StorageError.
    """
    try:
        if not any(name.startswith("journal-") for name in disk.names()):
            raise StorageError(f"{disk.path('')} holds no journal, so it is not a server's data directory")
        with closing(disk.lock()), closing(Journal(disk, Tuning().segment_bytes)) as journal:
            journal.load()
            join_to_journal(newest_snapshot(disk).header, journal, disk)
            if journal.last_term == 0:
                raise StorageError(f"{disk.path('')} holds no entries. Recover another server")
            found = Survivor(
                journal.address, journal.members, journal.last_term, journal.last_index, journal.abstains
            )
            if not dry_run:
                # The id comes first: a crash between the two leaves a server that talks to nobody.
                journal.set_cluster_id(random.randbytes(CLUSTER_ID_BYTES))
                journal.set_vote(journal.term + 1, journal.address)
                journal.append(Entry(pack_members([journal.address]), journal.last_index + 1, journal.term))
                journal.stop_abstaining()
                journal.sync()
            return found
    except OSError as error:
        raise StorageError.of(error) from error


def _first_cluster_id(first_members: Sequence[str], random: Random) -> bytes:
    if not first_members:
        return b""
    if len(first_members) == 1:
        # It asks nobody before it leads. If it has lost its disk, the cluster that grew from it
        # must be able to tell.
        return random.randbytes(CLUSTER_ID_BYTES)
    return hashlib.sha256(",".join(first_members).encode()).digest()[:CLUSTER_ID_BYTES]
