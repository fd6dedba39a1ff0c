"""The cluster as the scheduler sees it, kept up to date from effects.

A node's usage is the state's, plus the claims of plans that are not yet committed. So the scheduler
need not wait for one plan before it makes the next, and its plans never collide. For work that a
reservation does not admit, a node is as full as it is now, or as it will be once that job starts.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import repeat

from corral.fsm.records.allocation import AllocatedResources
from corral.fsm.records.node import Node
from corral.fsm.resources.fit import Usage
from corral.fsm.resources.holdings import Holding
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.fsm.store.view import StateView
from corral.server.scheduler.fleet.nodes import NodeTable
from corral.server.scheduler.fleet.request_mix import Mix, RequestMix
from corral.server.scheduler.fleet.reservation import Reservation
from corral.server.scheduler.fleet.usage import UsageTable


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
        self._claims_by_plan: dict[int, list[tuple[int, AllocatedResources]]] = {}
        self._claims_by_row: defaultdict[int, list[AllocatedResources]] = defaultdict(list)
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
        for resources in self._claims_by_row[row]:
            usage.add(resources)
        return usage

    def claimed(self, plan: int) -> Holding:
        return Holding.of_all([resources for _, resources in self._claims_by_plan.get(plan, ())])

    def note_batch_plan(self, plan: int, run_ns: int) -> None:
        """Notes that what a plan has claimed will end, within that time unless it is 0."""
        if plan in self._claims_by_plan:
            self._run_ns_by_plan[plan] = run_ns

    def batch_claims(self) -> dict[int, list[tuple[int, AllocatedResources]]]:
        """Returns by row the claims of those plans, each with its time limit."""
        found: dict[int, list[tuple[int, AllocatedResources]]] = {}
        for plan, run_ns in self._run_ns_by_plan.items():
            for row, resources in self._claims_by_plan[plan]:
                found.setdefault(row, []).append((run_ns, resources))
        return found

    def has_batch_work(self, state: State) -> bool:
        return state.holdings.has_batch_work or bool(self._run_ns_by_plan)

    def claim(self, plan: int, row: int, resources: AllocatedResources) -> None:
        """Counts resources as used until the plan is applied or released."""
        self.usage.add(row, resources)
        self._claims_by_row[row].append(resources)
        self._claims_by_plan.setdefault(plan, []).append((row, resources))

    def claim_each(self, plan: int, rows: list[int], resources: AllocatedResources) -> None:
        """Claims resources that are only scalars in many rows. A row may repeat."""
        self.usage.add_to_each(rows, resources)
        for claims in map(self._claims_by_row.__getitem__, rows):
            claims.append(resources)
        self._claims_by_plan.setdefault(plan, []).extend(zip(rows, repeat(resources)))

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

    def _drop_claims(self, plan: int) -> list[int]:
        self._run_ns_by_plan.pop(plan, None)
        claims, by_row = self._claims_by_plan.pop(plan, []), self._claims_by_row
        for row, resources in claims:
            by_row[row].remove(resources)
        return [row for row, _ in claims]
