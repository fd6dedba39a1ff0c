"""Keeps what becomes of allocations: on disk first, and then with the servers."""

import logging

from corral.client.state.reporter import Reporter
from corral.client.state.reports import StatusReport
from corral.client.state.store import Store, StoredAlloc

log = logging.getLogger(__name__)


class StateHandler:
    def __init__(self, store: Store, reporter: Reporter) -> None:
        self.reports: dict[str, StatusReport] = {}  # the latest of each allocation in the store
        self._store = store
        self._reporter = reporter

    def load(self) -> list[StoredAlloc]:
        """What an earlier agent left. Its last reports may never have arrived, so they go out again."""
        found = self._store.load()
        for stored in found:
            self.reports[stored.report.id] = stored.report
            self._reporter.send(stored.report)
        return found

    def update(self, stored: StoredAlloc) -> None:
        report = stored.report
        self._store.save(stored)
        before, self.reports[report.id] = self.reports.get(report.id), report
        if before is None or before.client_status != report.client_status:
            log.info(
                "allocation %(alloc)s is %(status)s", {"alloc": report.id, "status": report.client_status}
            )
        if report != before:
            self._reporter.send(report)
        if stored.alloc is None:  # it has ended, and is cleaned up
            self._reporter.hurry(report.id)

    async def delivered(self, alloc_id: str) -> None:
        await self._reporter.delivered(alloc_id)

    def send_again(self, alloc_id: str) -> None:
        self._reporter.send(self.reports[alloc_id])

    def forget(self, alloc_id: str) -> None:
        self._store.forget(alloc_id)
        del self.reports[alloc_id]
