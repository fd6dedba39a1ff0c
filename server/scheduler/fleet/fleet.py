"""The cluster as the scheduler sees it, kept up to date from effects.

A node's usage is the state's, plus the claims of plans that are not yet committed. So the scheduler
need not wait for one plan before it makes the next, and its plans never collide. For work that a
reservation does not admit, a node is as full as it is now, or as it will be once that job starts.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from msgspec import Struct

from corral.fsm.records.allocation import AllocatedResources
from corral.fsm.records.node import Node
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Usage, add_to_each, with_ports
from corral.fsm.resources.holdings import Holding
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.fsm.store.view import StateView
from corral.server.scheduler.fleet.nodes import NodeTable
from corral.server.scheduler.fleet.request_mix import Mix, RequestMix
from corral.server.scheduler.fleet.reservation import Reservation
from corral.server.scheduler.fleet.usage import UsageTable


class _Claims(Struct):
    """What one plan has claimed, as columns."""

    rows: list[int] = []
    held: list[AllocatedResources] = []
    listed: int = 0  # how many of them are also listed by row
    # The dynamic ports that `held` has yet to show, from a position on. Few are ever asked for.
    ports: list[tuple[int, Ask, list[tuple[int, ...]]]] = []


class Fleet:
    """Decides what counts as used. `nodes` and `usage` are the tables that the scheduler reads."""

    def __init__(self, view: State | StateView, *, empty: bool = False) -> None:
        """If it starts `empty`, the caller puts the nodes in."""
        self.view = view
        self.nodes = NodeTable()
        self.usage = UsageTable(self.nodes)
        self.reservation: Reservation | None = None
        self.solver_failures: dict[Hashable, str] = {}  # for each `SolverBudget` in turn
        self._mix: RequestMix | None = None  # until it is first needed
        self._counts_reservation = False
        self._at_start: dict[str, Usage] = {}  # of the reserved nodes, as far as it has been worked out
        self._run_ns_by_plan: dict[int, int] = {}  # of those that place batch work
        self._claims_by_plan: dict[int, _Claims] = {}
        # Most plans are applied before any of their nodes is counted afresh, so this is filled on demand.
        self._claims_by_row: defaultdict[int, list[AllocatedResources]] = defaultdict(list)
        self._unlisted: dict[int, _Claims] = {}  # the plans that it does not have all of
        self._uncounted: set[int] = set()  # rows whose usage must be counted again
        if not empty:
            for node in view.nodes.values():
                self.put_node(node)

    def follow(self, effects: Effects) -> None:
        """Takes in what one command changed."""
        for node_id in effects.nodes:
            if node := self.view.nodes.get(node_id):
                self.put_node(node)
            else:
                self._uncounted.add(self.nodes.remove(node_id))
        if effects.nodes:
            self.refresh()  # or the next plan would pay for all the nodes that have joined
        if self.reservation:
            for node_id in self.reservation.by_node.keys() & {each.node_id for each in effects.allocs}:
                self._at_start.pop(node_id, None)
                self.recount([node_id])
        if self._mix:
            self._mix.follow(effects.jobs)
        if effects.freed_nodes:
            self.recount(effects.freed_nodes)
        if effects.plan_token is not None and not self._drop_claims(effects.plan_token):
            # It may have been given up as late, so that what it placed was no longer claimed.
            self.recount(each.node_id for each in effects.allocs if each.create_index == each.modify_index)

    def typical_requests(self) -> Mix:
        """Returns the common requests for GPUs. A view has no jobs, and so none."""
        if self._mix is None and isinstance(self.view, State):
            self._mix = RequestMix(self.view)
        return self._mix.typical() if self._mix else ()

    def put_node(self, node: Node) -> None:
        row = self.nodes.put(node, self.view.capacity[node.id])
        if row == len(self.usage.by_row):
            self.usage.append_row()
        self._uncounted.add(row)

    def recount(self, node_ids: Iterable[str]) -> None:
        """Has the next `refresh` count the usage of these nodes afresh."""
        row_of = self.nodes.row_of
        self._uncounted.update(row_of[each] for each in node_ids if each in row_of)

    def refresh(self) -> None:
        """Brings usage and columns up to date. It costs only the rows that changed."""
        for row in self._uncounted:
            self.usage.put(row, self.usage_of(row, with_kept_room=self._counts_reservation))
        self._uncounted.clear()
        self.usage.write_columns()

    def usage_of(self, row: int, *, with_kept_room: bool) -> Usage:
        """Counts a node's usage afresh."""
        node_id = self.nodes.records[row].id
        usage = stored.copy() if (stored := self.view.usage.get(node_id)) else Usage()
        if with_kept_room and self.reservation and node_id in self.reservation.by_node:
            if node_id not in self._at_start:
                assert isinstance(self.view, State)
                self._at_start[node_id] = self.reservation.usage_at_start(
                    node_id, self.view.open_allocs_on_node(node_id)
                )
            usage.cover(self._at_start[node_id])
        if self._unlisted:
            self._list_claims()
        for resources in self._claims_by_row.get(row, ()):
            usage.add(resources)
        return usage

    def claimed(self, plan: int) -> Holding:
        return Holding.of_all(claims.held if (claims := self._claims_by_plan.get(plan)) else ())

    def note_batch_plan(self, plan: int, run_ns: int) -> None:
        """Notes that what a plan has claimed will end, within that time unless it is 0."""
        if plan in self._claims_by_plan:
            self._run_ns_by_plan[plan] = run_ns

    def batch_claims(self) -> dict[int, list[tuple[int, AllocatedResources]]]:
        """Returns by row the claims of those plans, each with its time limit."""
        found: dict[int, list[tuple[int, AllocatedResources]]] = {}
        self._list_claims()
        for plan, run_ns in self._run_ns_by_plan.items():
            claims = self._claims_by_plan[plan]
            for row, resources in zip(claims.rows, claims.held, strict=True):
                found.setdefault(row, []).append((run_ns, resources))
        return found

    def has_batch_work(self, state: State) -> bool:
        return state.holdings.has_batch_work or bool(self._run_ns_by_plan)

    def claim(self, plan: int, row: int, resources: AllocatedResources) -> None:
        """Counts resources as used until the plan is applied or released."""
        self.usage.add(row, resources)
        self.claim_added(plan, [row], [resources])

    def claim_alike(self, plan: int, rows: list[int], ask: Ask, ports: list[tuple[int, ...]]) -> None:
        """Claims an ask's amounts in many rows, with any `ports` that the caller has added to `usage`."""
        add_to_each(map(self.usage.by_row.__getitem__, rows), ask.base)
        self.claim_added(plan, rows, [ask.base] * len(rows))
        if ports:
            claims = self._claims_by_plan[plan]
            claims.ports.append((len(claims.rows) - len(rows), ask, ports))

    def claim_added(self, plan: int, rows: list[int], held: list[AllocatedResources]) -> None:
        """Claims what the caller has added to `usage` itself. A row may repeat."""
        if not rows:
            return
        if (claims := self._claims_by_plan.get(plan)) is None:
            claims = self._claims_by_plan[plan] = _Claims()
        claims.rows += rows
        claims.held += held
        self._unlisted[plan] = claims

    def release(self, plan: int) -> list[int]:
        """Frees the claims of a plan that will not be applied, and returns their rows."""
        self._uncounted.update(rows := self._drop_claims(plan))
        return rows

    def reserve(self, reservation: Reservation | None) -> None:
        for each in filter(None, (self.reservation, reservation)):
            self.recount(each.by_node)
        self.reservation, self._at_start = reservation, {}

    def count_reservation(self, *, counted: bool) -> None:
        """Sets whether the reservation counts as used. It does not while a job that it admits is planned."""
        if counted != self._counts_reservation:
            self._counts_reservation = counted
            self.recount(self.reservation.by_node if self.reservation else ())

    def _list_claims(self) -> None:
        for claims in self._unlisted.values():
            while claims.ports:
                start, ask, ports = claims.ports.pop()
                for at, each in enumerate(ports, start):
                    claims.held[at] = with_ports(ask, self.nodes.capacity[claims.rows[at]], ask.base, each)
            for row, resources in zip(
                claims.rows[claims.listed :], claims.held[claims.listed :], strict=True
            ):
                self._claims_by_row[row].append(resources)
            claims.listed = len(claims.rows)
        self._unlisted.clear()

    def _drop_claims(self, plan: int) -> list[int]:
        self._run_ns_by_plan.pop(plan, None)
        self._unlisted.pop(plan, None)
        if (claims := self._claims_by_plan.pop(plan, None)) is None:
            return []
        for position in range(claims.listed):
            self._claims_by_row[claims.rows[position]].remove(claims.held[position])
        return claims.rows
