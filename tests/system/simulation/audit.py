"""What must hold at every moment. It sees every election, every apply, and every answer to a client."""

from copy import copy
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from corral.fsm.colocation import value_on
from corral.fsm.commands import (
    AcquireLock,
    AdvanceDrain,
    ApplyPlan,
    BeginEpoch,
    BootstrapAcl,
    ConfigureScheduler,
    CreateToken,
    DeleteVariable,
    FinishRestore,
    LaunchPeriodic,
    Outcome,
    PutVariable,
    RaiseLevel,
    Receipt,
    Refusal,
    RegisterJob,
    RegisterNode,
    ReportAllocs,
    ScaleJob,
    StageRestore,
    decode_proposal,
)
from corral.fsm.levels import FEATURE_LEVEL, FIRST_LEVEL, parts_above
from corral.server.keyring import Keyring
from support.administer import CLEAR
from support.builders import SECRET
from support.invariants import contents, digest
from support.reference import check_safety, is_in_scope, live_allocs
from support.stateful import Copies
from support.teams import check_shares_after_plan, held_by_team

# Commands and outcomes are compared at every step. Whole states cost more, so at every nth entry.
DIGEST_EVERY = 16

KEYRING = Keyring(bytes(32), (), Random(0))  # it only opens


class Step(NamedTuple):
    command: bytes
    outcome: Outcome
    state_index: int
    digest: str | None


class Audit:
    def __init__(self, world):
        self.history = {}  # By Raft index and place in that entry: what the first to get there did.
        self.newest_seen = 0  # The highest state index that a client has been told of.
        self.has_stored = False  # anything but epochs
        self.on_lost_history = []  # The hosts that hold what an old copy has made the cluster lose.
        self.first_level_until = 0  # The last state index that may hold what the first level has left.
        self._world = world
        self._require = world.require
        self._leaders = {}  # by term
        self._commands = {}  # those that took effect, by state index
        self._request_ids = set()
        self._launches = set()
        self._copies = Copies()
        self._epoch = 0

    def save(self):
        return {name: copy(value) for name, value in vars(self).items() if name not in ("_world", "_require")}

    def rewind(self, saved):
        """Forget all that has happened since `save`, as the cluster has."""
        vars(self).update(saved)

    def diverged(self, host):
        self._world.note(f"{host.address} stops, with another history")
        self._require(host in self.on_lost_history, "no false alarms", f"{host.address} has stopped")

    def elected(self, address, term):
        self._require_same_history(address, "leads")
        self._world.count("elections won")
        self._world.note(f"{address} leads in term {term}")
        if earlier := self._leaders.get(term):
            self._world.fail("one leader per term", f"{earlier} has won term {term}, and now {address} too")
        self._leaders[term] = address

    def applying(self, host, place, state, command, apply):
        """Calls `apply`, and returns its outcome."""
        if host in self.on_lost_history:
            return apply(command)
        known = self.history.get(place)
        if known is None:
            self._check_replicated(host, place[0])
            self._check_level(host, place[0], state, command)
            outcome = self._apply_first(state, command, apply)
        else:
            outcome = apply(command)
        is_sampled = place[0] % DIGEST_EVERY == 0 and place[1] == 0
        step = Step(command, outcome, state.index, digest(state) if is_sampled else None)
        if known is None:
            self.history[place] = step
        elif step.command != known.command:
            self._world.fail("nothing committed is lost", f"{host.address} has another command at {place}")
        elif step != known:
            self._world.fail("equal state", f"at {place}, {host.address} has {step[1:]}, not {known[1:]}")
        return outcome

    def restored(self, host, state, seal):
        if host.server is not None:
            self._require_same_history(host.address, "has overwritten it with a snapshot")
        self._require(
            digest(state) == seal, "equal state", f"a snapshot changed on its way to {host.address}"
        )

    def acknowledged(self, command, receipt):
        self._require(
            self._commands.get(receipt.index) == command,
            "nothing committed is lost",
            f"{type(command).__name__} was acknowledged at index {receipt.index}, and is not there",
        )
        self.newest_seen = max(self.newest_seen, receipt.index)

    def read(self, server, seen_before):
        """A read barrier has returned, which began when `newest_seen` was `seen_before`."""
        self._require_same_history(server.address, "serves a read")
        index = server.state.index
        self._require(
            index >= seen_before, "reads are fresh", f"{server.address} read at {index}, after {seen_before}"
        )
        self.newest_seen = max(self.newest_seen, index)

    def _require_same_history(self, address, deed):
        is_same = all(host.address != address for host in self.on_lost_history)
        self._require(is_same, "no silent disagreement", f"{address} has another history, and {deed}")

    def _check_replicated(self, host, index):
        """A wrong commit is caught here, without waiting for the crashes that would make it a loss."""
        _, _, term, hash = host.journal.entry(index)
        hosts = [each for each in self._world.hosts if each.journal]
        holders = {
            each.address
            for each in hosts
            for journal in (each.journal, *each.lost_journals)
            if journal.first_index > index
            or (journal.holds(index, term, hash) and journal.durable_index >= index)
        }
        # While the members change, the leader may have counted by a newer list than the entry's own.
        lists = [host.journal.members_at(index), *(each.journal.members for each in hosts)]
        self._require(
            any(2 * len(holders.intersection(members)) > len(members) for members in lists),
            "commits have a majority",
            f"entry {index} is synced only on {sorted(holders)}",
        )

    def _check_level(self, host, index, state, encoded):
        proposal = decode_proposal(encoded)
        old = [each.address for each in self._world.hosts if each.level < proposal.level]
        members = set(old).intersection(host.journal.members_at(index))
        parts = list(parts_above(proposal.level, proposal.command)) if proposal.level < FEATURE_LEVEL else []
        check = "old servers understand all"
        self._require(
            not members, check, f"a command of level {proposal.level} was sent to {sorted(members)}"
        )
        self._require(not parts, check, f"a command of level {proposal.level} has {parts}")
        for each in self._world.hosts if isinstance(proposal.command, RaiseLevel) else []:
            each.level = proposal.level  # one that is no member is upgraded before it comes back
        self._world.count("commands at the first level", proposal.level == FIRST_LEVEL)
        if proposal.level > FIRST_LEVEL and not isinstance(proposal.command, StageRestore):
            self._require(CLEAR.encode() not in encoded, "secrets are sealed", f"{proposal.command} is not")

    def _apply_first(self, state, encoded, apply):
        proposal = decode_proposal(encoded)
        command, name = proposal.command, type(proposal.command).__name__
        index_before, allocs_before = state.index, len(state.allocs)
        comparison = _comparison(state, command)
        before = _traces(state) if self._world.bugs.is_doomed(proposal) else None

        evaluation = state.evals.get(command.eval_id) if isinstance(command, ApplyPlan) else None
        held_before = evaluation and held_by_team(state)

        outcome = apply(encoded)

        count = self._world.count
        count("commands committed")
        self._world.note(f"{name}: {outcome}")
        if before is not None:
            self._require(_traces(state) == before, "failures leave no trace", f"a {name} has left one")
            count("commands failed by a bug")
        if isinstance(outcome, Refusal):
            self._require(outcome.kind != "internal" or before is not None, "no errors", outcome.message)
            count("plans refused", isinstance(command, ApplyPlan))
            count("commands of an ended epoch", proposal.epoch not in (None, self._epoch))
        if state.index == index_before:
            count("retries answered from memory", isinstance(outcome, Receipt))
            return outcome

        self._commands[state.index] = _as_sent(state, command)
        self.has_stored |= bool(state.nodes or state.job_versions)
        count(f"{name} carried out")
        self._check_entitled(proposal, name, comparison)
        if isinstance(command, BeginEpoch | FinishRestore):
            self._epoch = state.index
        if state.nodes and (
            proposal.level == FIRST_LEVEL or (self.first_level_until and state.restored_index == state.index)
        ):
            self.first_level_until = state.index
        if isinstance(command, FinishRestore):
            self._launches.clear()
        if isinstance(command, LaunchPeriodic) and outcome.job_id:
            launch = state.job(command.key).create_index, command.due_ns
            self._require(
                launch not in self._launches, "at most once", f"{outcome.job_id} was launched twice"
            )
            self._launches.add(launch)
            count("periodic launches")
        count("drains completed", isinstance(command, AdvanceDrain) and command.is_done)
        for deployment in state.deployments.by_id.values():
            count(
                f"deployments {deployment.status}",
                deployment.modify_index == state.index and not deployment.active,
            )
        if isinstance(command, ApplyPlan):
            count("plans that were one slice of many", command.partial)
            placed = [state.allocs[each] for each in list(state.allocs.by_id)[allocs_before:]]
            astray = [a.name for a in placed if not is_in_scope(a.job, state.nodes[a.node_id])]
            is_safe = not astray or proposal.level == FIRST_LEVEL
            self._require(is_safe, "placements are safe", f"outside their pool or datacenters: {astray}")
            bound = [a for a in placed if a.job.colocate and a.job.colocate.mode == "require"]
            values = {(a.job.colocate, value_on(a.job, state.nodes[a.node_id])) for a in bound}
            self._require(len(values) == len(dict(values)), "placements are safe", f"not colocated: {values}")
            count("colocated allocations placed", len(bound))
            count("fractions placed", sum(bool(alloc.resources.device_shares) for alloc in placed))
            count("gangs placed", len(placed) > 1 and placed[0].job.gang)
            count("allocations with devices placed", sum(bool(alloc.resources.devices) for alloc in placed))
            count(
                "allocations placed by NUMA",
                sum(bool(alloc.resources.tasks[0].numa_nodes) for alloc in placed),
            )
            count("canaries placed", sum(alloc.is_canary for alloc in placed))
            count("allocations evicted", len(command.evictions))
            count("allocations placed", len(state.allocs) - allocs_before)
            count("allocations reclaimed", len(command.reclaims))
            count("allocations placed with a time limit", sum(bool(alloc.due_ns) for alloc in placed))
            count("allocations placed after another job", sum(bool(alloc.job.after) for alloc in placed))
            share = placed and state.namespaces[placed[0].job.namespace].share
            count("plans placed under a limit", bool(share and share.limit))
            try:
                check_shares_after_plan(state, state.job(evaluation.job_key), held_before)
            except AssertionError as error:
                self._world.fail("shares are kept", str(error))
        for alloc in (each for each in state.allocs.by_id.values() if each.modify_index == state.index):
            count("allocations kept after a cut", alloc.kept_index == state.index)
            count("allocations held back", alloc.is_held_back and alloc.create_index == state.index)
            count(
                "writers of volumes placed",
                bool(alloc.resources.volumes) and alloc.create_index == state.index,
            )
        try:
            self._copies.check_after(command, state)
        except AssertionError as error:
            self._world.fail("one writer, one copy", f"after a {name}: {error}")
        self._check_placements(state, name)
        return outcome

    def _check_entitled(self, proposal, name, comparison):
        """The proposal has taken effect."""
        self._require(proposal.request_id not in self._request_ids, "at most once", f"a {name} ran twice")
        self._request_ids.add(proposal.request_id)
        self._require(
            proposal.epoch in (None, self._epoch),
            "old epochs decide nothing",
            f"a {name} of epoch {proposal.epoch} took effect in {self._epoch}",
        )
        expected, actual = comparison
        self._require(
            expected in (None, actual), "compare and set", f"it expected {expected}, and met {actual}"
        )

    def _check_placements(self, state, name):
        try:
            check_safety(state)
        except AssertionError as error:
            self._world.fail("placements are safe", f"after a {name}: {error}")
        stranded = [each.name for each in live_allocs(state) if state.nodes[each.node_id].status == "down"]
        self._require(not stranded, "placements are safe", f"after a {name}, live on a down node: {stranded}")


def _traces(state):
    """A refusal is remembered as any answer is, and a restore that fails is given up."""
    return contents(state) | {"requests": None, "incoming": None}


def _comparison(state, command):
    """The index that a command expects, if any, and the one that it is about to meet."""
    match command:
        case RegisterJob(job, expected):
            return expected, getattr(state.job(job.key), "job_modify_index", 0)
        case ScaleJob(key, enforce_index=expected):
            return expected or None, getattr(state.job(key), "job_modify_index", 0)
        case PutVariable(variable, expected):
            return expected, getattr(state.variables.get(variable.key), "modify_index", 0)
        case DeleteVariable(key, expected):
            return expected, getattr(state.variables.get(key), "modify_index", 0)
        case ConfigureScheduler(_, expected):
            return expected, state.scheduler_config.modify_index
    return None, None


def _as_sent(state, command):
    """The command with its secrets opened."""
    match command:
        case PutVariable() | AcquireLock():
            return replace(command, variable=KEYRING.opened(state, command.variable))
        case BootstrapAcl() | CreateToken():
            return replace(command, token=KEYRING.opened(state, command.token))
        case RegisterNode():
            return replace(command, node=KEYRING.opened(state, command.node))
        case ReportAllocs():
            return replace(command, secret_id=SECRET, secret_digest=b"")
    return command
