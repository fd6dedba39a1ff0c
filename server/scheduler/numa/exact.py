"""Shares a machine out among all of a group's tasks at once, as an integer program.

The allocator places one task after another, which is quick and nearly always enough. It comes here when
that fails without proving anything: the tasks may fit if one of them is split over its nodes in another
way, or in an arrangement that it had no time to reach.

The problem is bin packing, and the solver holds the loop that also serves Raft. So it gets only small
programs, and few branches for each. Every limit counts work and not time, so that its results repeat.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

from corral.server.scheduler.numa.hints import Distances

if TYPE_CHECKING:  # it takes megabytes, and few servers ever need it
    import highspy

# HiGHS cannot limit its work before the first branch, so only the size of a program bounds that.
MAX_SIZE = 256  # alignments, with those that may span counted twice, times the square of the NUMA nodes
MAX_SOURCES = 192
MAX_PAIRS = 36  # of NUMA nodes, over all alignments. With more, it ignores distances
MAX_BRANCHES = 150
EFFORT_PER_MACHINE = 3000  # after which it begins no other program

_OPTIONS: Mapping[str, bool | int | float] = {
    "output_flag": False,
    "threads": 1,
    "mip_max_nodes": MAX_BRANCHES,
    "mip_feasibility_tolerance": 1e-9,  # or a node that is "not used" could still lend a megabyte
    # These pay only on problems far larger than ours. Without them it is two to five times as quick.
    "mip_allow_cut_separation_at_nodes": False,
    "mip_allow_restart": False,
    "mip_find_analytic_centre": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_lp_age_limit": 0,
    "mip_pool_age_limit": 0,
    "mip_pool_soft_limit": 1,
}


class Source(NamedTuple):
    """One place from which a demand can be met, in any number of units."""

    node: int | None
    stocks: Mapping[Hashable, int]  # what it draws on, in common with other sources, and how much each has
    unit: int = 1
    mhz: int = 0  # the cost of a unit


class SolverDemand(NamedTuple):
    wanted: int
    sources: Sequence[Source]
    alignment: int | None  # whose nodes it must keep to


class Solver:
    """Runs the programs for one machine, and counts their cost."""

    def __init__(self, distances: Distances, *, may_run: bool) -> None:
        self.effort = 0  # roughly, in tens of microseconds
        self.gave_up = False  # so that to have found nothing proves nothing
        self.deferred = False  # it gave up only because it may not run
        self._distances = distances
        self._may_run = may_run

    def takes_on(self, widths: Sequence[int]) -> bool:
        """Whether it would try such a program. Ask first, since even to state one costs."""
        size = sum(min(width, 2) for width in widths) * len(self._distances) ** 2
        within_limits = size <= MAX_SIZE and self.effort < EFFORT_PER_MACHINE
        if within_limits and self._may_run:
            return True
        self.gave_up, self.deferred = True, within_limits
        return False

    def share_out(
        self, demands: Sequence[SolverDemand], widths: Sequence[int], mhz: int | None
    ) -> list[list[int]] | None:
        """Returns how much each demand gets from each source, with each alignment on few and close nodes."""
        sources = sum(len(each.sources) for each in demands)
        self.effort += 3 * sources
        if not all(each.sources for each in demands):
            return None
        if sources > MAX_SOURCES:
            self.gave_up = True
            return None
        program, counts = _program(demands, widths, mhz, self._distances)
        # Once the nodes are chosen, megabytes and threads nearly always come out whole by themselves.
        # To branch on them from the start can take a hundred times as long.
        values = self._run(program)
        if values and any(abs(each - round(each)) > 1e-6 for each in values):
            import highspy

            for column in range(len(values)):
                program.changeColIntegrality(column, highspy.HighsVarType.kInteger)
            values = self._run(program)
        if not values:
            return None
        return [[round(values[count]) * unit for count, unit in units.items()] for units in counts]

    def _run(self, program: "highspy.Highs") -> list[float] | None:
        import highspy

        program.run()
        info = program.getInfo()
        self.effort += 100 + 2 * max(0, info.simplex_iteration_count)
        if info.primal_solution_status == highspy.kSolutionStatusFeasible:
            return list(program.getSolution().col_value)
        self.gave_up |= program.getModelStatus() != highspy.HighsModelStatus.kInfeasible
        return None


def _program(
    demands: Sequence[SolverDemand], widths: Sequence[int], mhz: int | None, distances: Distances
) -> tuple["highspy.Highs", list[dict[int, int]]]:
    """Builds the program, and lists for each demand the column and the unit of each of its sources."""
    import highspy

    program = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in _OPTIONS.items():
        program.setOptionValue(name, value)

    def at_most(limit: int, terms: Mapping[int, int], *, exactly: bool = False) -> None:
        least = limit if exactly else -highspy.kHighsInf
        program.addRow(least, limit, len(terms), list(terms), list(terms.values()))

    uses: list[dict[int, int]] = [{} for _ in widths]  # for each alignment, a 0 or 1 for each node
    drawn: dict[tuple[Hashable, int], dict[int, int]] = {}
    costs: dict[int, int] = {}
    counts: list[dict[int, int]] = []
    for demand in demands:
        units: dict[int, int] = {}
        for source in demand.sources:
            most = min(demand.wanted, *source.stocks.values()) // source.unit
            count = (program.addIntegral if source.unit > 1 else program.addVariable)(0, most).index
            units[count], costs[count] = source.unit, source.mhz
            for stock in source.stocks.items():
                drawn.setdefault(stock, {})[count] = source.unit
            if demand.alignment is not None and source.node is not None:
                nodes = uses[demand.alignment]
                if source.node not in nodes:
                    nodes[source.node] = program.addBinary(obj=1).index
                at_most(0, {count: 1, nodes[source.node]: -most})
        at_most(demand.wanted, units, exactly=True)
        counts.append(units)
    for (_, amount), terms in drawn.items():
        at_most(amount, terms)
    apart = {(a, b): distances[a][b] + distances[b][a] for a, b in combinations(range(len(distances)), 2)}
    nearest, total = min(apart.values(), default=0), sum(apart.values())
    for width, nodes in zip(widths, uses, strict=True):
        at_most(width, dict.fromkeys(nodes.values(), 1))
        # To use both of a distant pair costs too, but all such pairs together less than one more node.
        for a, b in combinations(sorted(nodes), 2):
            if width > 1 and len(widths) * len(apart) <= MAX_PAIRS and apart[a, b] > nearest:
                both = program.addVariable(0, 1, obj=(apart[a, b] - nearest) / total).index
                at_most(1, {nodes[a]: 1, nodes[b]: 1, both: -1})
    if mhz is not None:
        at_most(mhz, costs)
    return program, counts
