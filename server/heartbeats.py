"""Marks a node down when it falls silent.

Only the leader hears heartbeats, and it stores none. So silence counts only while this leader was
there to listen: after an election, or a pause of its own, every node gets its time afresh.
"""

import asyncio
import logging
from collections import OrderedDict
from typing import NoReturn

from corral.fsm.commands import Outcome, Receipt, Refusal, Refused, SetNodeStatus
from corral.fsm.handlers.nodes import check_secret, known_node
from corral.fsm.records.node import Node
from corral.fsm.state import State
from corral.server.clock import Clock
from corral.server.proposer import Propose, insist

# In units of the TTL.
SILENCE_ALLOWED = 1.5
TIME_TO_FIND_LEADER = 2.0
SWEEP_EVERY = 0.1

NODES_PER_WRITE = 32  # each may lose hundreds of allocations, and all of one turn are applied at once

log = logging.getLogger(__name__)


class Heartbeats:
    def __init__(self, state: State, propose: Propose, clock: Clock, ttl_s: float) -> None:
        self._state = state
        self._propose = propose
        self._clock = clock
        self._ttl_s = ttl_s
        self._last_heard: OrderedDict[str, float] = OrderedDict()  # longest ago first
        for node in state.nodes.values():
            self.node_changed(node)

    def node_changed(self, node: Node) -> None:
        if node.status == "down":
            self._last_heard.pop(node.id, None)
        else:
            self._heard(node.id)

    async def receive(self, node_id: str, secret_id: str) -> Outcome:
        try:
            node = known_node(self._state, node_id)
            check_secret(node, secret_id)
        except Refused as refused:
            return Refusal(refused.kind, refused.message)
        if node.status != "ready":
            log.info("node %(node)s is heard from again", {"node": node.id})
            return await self._propose(SetNodeStatus(node.id, "ready"))
        self._heard(node.id)
        return Receipt(node.modify_index)

    async def run(self) -> NoReturn:
        sweep_s = SWEEP_EVERY * self._ttl_s
        listening_since = last_look = self._clock.monotonic()
        while True:
            now = self._clock.monotonic()
            if now - last_look > (SILENCE_ALLOWED - 1) * self._ttl_s:
                listening_since = now  # this process was held up, and heartbeats may be waiting unread
            last_look = now
            if now - listening_since >= TIME_TO_FIND_LEADER * self._ttl_s and (silent := self._silent(now)):
                for node_id in silent:
                    log.warning("node %(node)s is silent, so it is marked down", {"node": node_id})
                commands = (SetNodeStatus(node_id, "down") for node_id in silent)
                await asyncio.gather(*(insist(self._propose, self._clock, each) for each in commands))
            else:
                await self._clock.sleep(sweep_s)

    def _heard(self, node_id: str) -> None:
        self._last_heard[node_id] = self._clock.monotonic()
        self._last_heard.move_to_end(node_id)

    def _silent(self, now: float) -> list[str]:
        silent: list[str] = []
        for node_id, heard in self._last_heard.items():
            if now - heard < SILENCE_ALLOWED * self._ttl_s or len(silent) == NODES_PER_WRITE:
                break
            silent.append(node_id)
        for node_id in silent:
            del self._last_heard[node_id]
        return silent
