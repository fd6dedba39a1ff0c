"""Runs an allocation's checks, restarts what keeps failing them, and judges its health."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from corral.client.alloc.checks import Checker, DeclaredCheck, checks_of
from corral.client.alloc.health_watch import HealthWatch
from corral.client.alloc.hooks.hook import AllocContext, AllocHook
from corral.client.drivers.driver import Executed
from corral.client.state.reports import event
from corral.client.task.environment import Environment
from corral.client.task.inputs import TaskInputs
from corral.client.task.runner import TaskRunner
from corral.client.task.setup import TaskSetup
from corral.fsm.interpolation import service_shorthands
from corral.fsm.levels import STAGGER_LEVEL
from corral.fsm.records.allocation import DeploymentStatus
from corral.fsm.services import service_label, services_of, tasks_behind


class Health(AllocHook):
    def __init__(self, context: AllocContext) -> None:
        super().__init__(context)
        self._alloc, self._tasks = context.alloc, context.tasks
        self._running: asyncio.Task[None] | None = None
        self._redeclared = asyncio.Event()
        self._watch = self._new_watch()
        context.checkers, context.awaits_verdict = self._new_checkers(), self._awaits_verdict

    async def prepare(self) -> None:
        if not self.context.is_shutting_down:
            self._running = self.context.background.create_task(self._run())

    def update(self) -> None:
        before, self._alloc = self._alloc, self.context.alloc
        is_redeployed = self._alloc.deployment_id not in ("", before.deployment_id)
        if is_redeployed:
            self.context.health, self._watch = None, self._new_watch()
        if before is not self._alloc and (is_redeployed or checks_of(before) != checks_of(self._alloc)):
            self.context.checkers = self._new_checkers()
            self._redeclared.set()
        if self.context.is_shutting_down and self._running:
            self._running.cancel()
        self._look()

    async def clean_up(self) -> None:
        if self._running:
            self._running.cancel()

    def _awaits_verdict(self) -> bool:
        return self._watch is not None and self._watch.follows_checks and self.context.health is None

    def _check_trouble(self) -> str:
        troubles = (each.trouble for each in self.context.checkers)
        return next(filter(None, troubles), "") or self.context.outside_trouble()

    def _take_result(self) -> None:
        self.context.news.set()
        before = self.context.passing_services
        self._look()
        if self.context.passing_services != before:
            self.context.publish()

    def _passing_services(self) -> tuple[str, ...] | None:
        """Lists the services whose checks pass. A new check or a new agent unlists none by itself."""
        if not self.context.checkers:
            return None
        before = self.context.passing_services
        passes = {service_label(*each): True for each in services_of(self._alloc.group)}
        for checker in self.context.checkers:
            label, verdict = checker.service_label, checker.passes
            if verdict is None:
                verdict = label in before if before is not None else True
            passes[label] &= verdict
        return tuple(filter(passes.__getitem__, passes))

    def _look(self) -> None:
        """Takes in a change to a task or check. A failure is judged at once, for the last report."""
        self.context.passing_services = self._passing_services()
        if self._watch and self.context.health is None:
            self._watch.look()
            if any(runner.state.failed for runner in self._tasks):
                self.context.health = DeploymentStatus(healthy=False, timestamp=datetime.now(UTC))

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as running:
            while True:
                self._redeclared.clear()
                checking = [running.create_task(checker.run()) for checker in self.context.checkers]
                if self._watch and self.context.health is None:
                    checking.append(running.create_task(self._judge(self._watch)))
                await self._redeclared.wait()
                for each in checking:
                    each.cancel()

    async def _judge(self, watch: HealthWatch) -> None:
        trouble = await watch.run()
        if self.context.health is None and watch is self._watch:
            self.context.health = DeploymentStatus(healthy=not trouble, timestamp=datetime.now(UTC))
            for runner in self._tasks:
                if trouble and not runner.dead:
                    runner.note(event("Alloc Unhealthy", trouble))
            self.context.publish()

    def _new_watch(self) -> HealthWatch | None:
        job, group = self._alloc.job, self._alloc.group
        strategy = group.update if self._alloc.deployment_id else group.migrate or group.update
        if job.type not in ("service", "system") or strategy is None or strategy.health_check == "manual":
            return None
        is_paced = job.type == "system" and group.feature_level >= STAGGER_LEVEL
        if is_paced and group.update and group.update.is_staggered:
            strategy = replace(strategy, min_healthy_time=group.update.stagger)
        return HealthWatch(strategy, self._tasks, self._check_trouble)

    def _new_checkers(self) -> list[Checker]:
        return list(map(self._checker, checks_of(self._alloc)))

    def _checker(self, declared: DeclaredCheck) -> Checker:
        names = {each.name for each in tasks_behind(self._alloc.group, declared.owner)}
        tasks = [each for each in self._tasks if each.name in names]
        inputs = self.context.hooks.provide(TaskInputs(tasks[0].task, has_own_filesystem=False))
        env = Environment(self._alloc, inputs, self.context.host.node, self.context.directory, base={})
        env.variables |= service_shorthands(self._alloc.job, self._alloc.group, declared.task)
        return Checker(
            self._alloc,
            declared,
            tasks,
            env.expand,
            partial(self._execute, tasks[0]),
            lambda: self.context.network_status,
            self._take_result,
        )

    async def _execute(self, runner: TaskRunner, argv: Sequence[str], max_output_bytes: int) -> Executed:
        setup = TaskSetup(
            self._alloc, runner.name, self.context.host, self.context.hooks, self.context.directory
        )
        return await setup.execute(runner.local_state.run_id, argv, max_output_bytes)
