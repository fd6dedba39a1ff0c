"""When a server that started on an empty directory may vote and count towards a majority.

It cannot tell a first start from a lost disk, on which it may have promised votes and entries. So
it abstains until one of two things shows that no such promise can matter:

- Every other first member is still in term 0. Then nobody has ever asked for a promise.
- It holds an entry that was written after it started, and was committed without it. Then it has
  all that it ever acknowledged, and no election that it voted in can still be won.
"""

import logging
import random

from corral.server.raft.journal import Journal
from corral.server.raft.messages import Admit, Hello

log = logging.getLogger(__name__)


class Abstention:
    def __init__(self, address: str, journal: Journal, random: random.Random) -> None:
        self._address = address
        self._journal = journal
        self._unheard = set(journal.members) - {address}
        # Goes with every reply to a leader, and tells this start from earlier ones. 0 once it votes.
        self.token = random.randrange(1, 2**63) if journal.abstains else 0

    def on_hello(self, peer: str, hello: Hello) -> None:
        if self.token and hello.term == self._journal.term == 0 and peer in self._unheard:
            self._unheard.remove(peer)
            if not self._unheard:
                self._end("the cluster is new")

    def on_admit(self, admit: Admit) -> bool:
        is_admitted = (admit.term, admit.abstention) == (self._journal.term, self.token)
        if is_admitted:
            self._end("it has caught up")
        return is_admitted

    def _end(self, reason: str) -> None:
        self.token = 0
        self._journal.stop_abstaining()
        log.info("%(server)s may vote from now on: %(reason)s", {"server": self._address, "reason": reason})
