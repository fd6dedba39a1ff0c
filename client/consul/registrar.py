"""Keeps the Consul agent's services in line with those that this node's allocations offer.

A change costs one call. A survey now and then finds what Consul has forgotten, and what an earlier agent
left. Each service carries this node's id, so no record is kept here, and no other's service is touched.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from corral.client.consul.api import ConsulApi, ConsulError
from corral.client.consul.attributes import read_attributes
from corral.client.linux.files import read_json, write_private
from corral.fsm.records.base import Record

log = logging.getLogger(__name__)

AT_ONCE = 8  # calls
SURVEY_S = 10.0
_FIRST_RETRY_S = 0.25
_OWNER = "corral-node-id"  # a key of each service's meta

Definition = Mapping[str, Any]  # as /v1/agent/service/register takes it


class _Wanted(NamedTuple):
    definition: Definition
    on_news: Callable[[], None]


class _Listed(Record, frozen=True):
    meta: Mapping[str, str] | None = None


class Registrar:
    def __init__(self, api: ConsulApi, node_id: str, attributes_file: Path) -> None:
        """Raises AgentError or OSError."""
        self.api, self._node_id, self._attributes_file = api, node_id, attributes_file
        # Kept while Consul is away, and for the next agent, so that an outage breaks no constraint.
        self.attributes: Mapping[str, str] = read_json(attributes_file, dict[str, str], "Remove it.") or {}
        self._wanted: dict[str, _Wanted] = {}
        self._outcomes: dict[str, str] = {}  # of the last try at each wanted definition: "", or its failure
        self._coming: dict[str, None] = {}
        self._leaving: dict[str, asyncio.Event] = {}
        self._woken = asyncio.Event()
        self._complaints: dict[str, str] = {}

    def want(self, definition: Definition, on_news: Callable[[], None]) -> None:
        """Has a service registered. `on_news` follows each try at it, and each change of `attributes`."""
        service_id = definition["ID"]
        if (before := self._wanted.get(service_id)) is None or before.definition != definition:
            self._wanted[service_id], self._coming[service_id] = _Wanted(definition, on_news), None
            self._outcomes.pop(service_id, None)
            self._woken.set()

    def drop(self, service_id: str) -> asyncio.Event:
        """Has a service removed. The event is set after the first try."""
        for table in (self._wanted, self._outcomes, self._coming):
            table.pop(service_id, None)
        self._woken.set()
        return self._leaving.setdefault(service_id, asyncio.Event())

    def outcome(self, service_id: str) -> str | None:
        """Returns why a service is not registered, "" if it is, and None before the first try."""
        return self._outcomes.get(service_id)

    async def read_attributes(self) -> None:
        try:
            if (found := await read_attributes(self.api)) != self.attributes:
                self.attributes = found
                with suppress(OSError):
                    write_private(self._attributes_file, msgspec.json.encode(found))
            self._complain("has no consul.* attributes", "")
        except ConsulError as error:
            self._complain("has no consul.* attributes", "" if self.attributes else str(error))

    async def run(self, on_attributes: Callable[[Mapping[str, str]], None]) -> None:
        survey_at, retry_s = 0.0, _FIRST_RETRY_S
        while True:
            self._woken.clear()
            try:
                if time.monotonic() >= survey_at and not self._leaving:  # for which a stop waits
                    await self._survey(on_attributes)
                    survey_at, retry_s = time.monotonic() + SURVEY_S, _FIRST_RETRY_S
                await self._send_some()
            except ConsulError as error:
                self._give_up(str(error))
                survey_at, retry_s = time.monotonic() + retry_s, min(2 * retry_s, SURVEY_S)
            if not self._coming and not self._leaving:
                with suppress(TimeoutError):
                    async with asyncio.timeout(survey_at - time.monotonic()):
                        await self._woken.wait()

    async def _survey(self, on_attributes: Callable[[Mapping[str, str]], None]) -> None:
        services = (await self.api.call("GET", "agent/services")).decoded(dict[str, _Listed])
        checks = (await self.api.call("GET", "agent/checks")).decoded(dict[str, object])
        self._complain("cannot keep its services in Consul", "")
        before = self.attributes
        await self.read_attributes()
        if self.attributes != before:
            on_attributes(self.attributes)
            for on_news in {each.on_news for each in self._wanted.values()}:
                on_news()
        for service_id, listed in services.items():
            if service_id not in self._wanted and (listed.meta or {}).get(_OWNER) == self._node_id:
                self.drop(service_id)
        for service_id, (definition, _) in self._wanted.items():
            is_whole = service_id in services and all(c["CheckID"] in checks for c in definition["Checks"])
            if not is_whole or self.outcome(service_id) != "":
                self._coming[service_id] = None

    async def _send_some(self) -> None:
        """Removes some services or, with none to remove, registers some. Raises if Consul is away."""
        send: Callable[[str], Awaitable[None]] = self._deregister if self._leaving else self._register
        batch = list(islice(self._leaving or self._coming, AT_ONCE))
        for failure in await asyncio.gather(*map(send, batch), return_exceptions=True):
            if failure:
                raise failure

    async def _register(self, service_id: str) -> None:
        if (wanted := self._wanted.get(service_id)) is None:
            return
        body = {**wanted.definition, "Meta": {**wanted.definition["Meta"], _OWNER: self._node_id}}
        outcome, options = "", {"replace-existing-checks": "true"}
        try:
            await self.api.call("PUT", "agent/service/register", body, options=options)
        except ConsulError as error:
            if error.status is None:
                raise
            outcome = str(error)
        if self._wanted.get(service_id) is wanted:
            del self._coming[service_id]
            self._outcomes[service_id] = outcome
            wanted.on_news()

    async def _deregister(self, service_id: str) -> None:
        try:
            await self.api.call("PUT", f"agent/service/deregister/{service_id}", accepted=[404])
        except ConsulError as error:
            if error.status is None:
                raise
            self._complain("cannot remove a service from Consul", str(error))
        self._leaving.pop(service_id).set()

    def _give_up(self, why: str) -> None:
        """Empties the queues, so that an outage cannot fill them. The next survey finds the same work."""
        self._complain("cannot keep its services in Consul", why)
        coming, leaving, self._coming, self._leaving = self._coming, self._leaving, {}, {}
        for tried in leaving.values():
            tried.set()
        self._outcomes |= dict.fromkeys(coming, why)
        for on_news in {self._wanted[each].on_news for each in coming}:
            on_news()

    def _complain(self, what: str, why: str) -> None:
        if why not in ("", self._complaints.get(what)):
            log.warning("this node %(what)s: %(why)s", {"what": what, "why": why})
        self._complaints[what] = why
