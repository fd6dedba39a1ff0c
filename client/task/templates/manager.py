"""One task's templates, from their first rendering until the task is dead.

For each template that is watched, the digest of what the task was last given is on record. A later agent
renders again and compares, so it acts on a change that it missed, and on nothing else.
"""

import asyncio
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from corral.client.errors import StartError
from corral.client.interfaces import EnvReplacer
from corral.client.state.assignment import AssignedAlloc
from corral.client.task.templates.change_mode import ChangeModeHandler, restarts
from corral.client.task.templates.rendering import Rendering, TemplateRenderer
from corral.client.task.templates.watches import TaskWatches
from corral.fsm.levels import TEMPLATE_WAIT_LEVEL
from corral.fsm.records.base import SECOND
from corral.fsm.records.task import Task, Template

_PATIENCE_S = 2.0  # before the servers' silence is worth an event
_SETTLE_S = 0.25  # at least, before a task is disturbed: a service whose task restarts is gone for a moment
# Of a lease's life, for `wait` and again for `splay`. That leaves a ninth for the task to take the new one.
_DELAY_SHARE = 1 / 9
_OWED = ""  # in place of a digest: the file may be newer than what the task was told of


class TemplateTarget(Protocol):
    """The task that templates are rendered for."""

    alloc: AssignedAlloc
    task: Task

    def environment(self) -> EnvReplacer: ...

    def reaches_secrets(self, destination: str) -> bool: ...

    async def write_template(self, template: Template, contents: bytes) -> None: ...


class TemplateManager:
    def __init__(
        self,
        watches: TaskWatches,
        digests: Mapping[str, str],
        *,
        remember: Callable[[Mapping[str, str]], None],
        emit: Callable[[str, str], None],
    ) -> None:
        self._watches = watches
        self._digests = digests  # by destination
        self._remember = remember
        self._emit = emit
        self._renderers: dict[str, TemplateRenderer] = {}
        self._trouble = ""
        self._has_asked_for_restart = False

    def close(self) -> None:
        self._watches.want(())

    async def render_all(self, target: TemplateTarget) -> None:
        """Writes every template, once all that they read exists. Raises StartError."""
        if target.task.templates:
            self._has_asked_for_restart = False
            watched = await self._render_afresh(target, target.task.templates)
            self._watches.want({query for each in watched for query in each.queries})
            self._record({}, watched)

    async def render_secrets(self, target: TemplateTarget) -> None:
        """Writes again those that go to `secrets/`. It waits and raises as `render_all` does."""
        if lost := [each for each in target.task.templates if target.reaches_secrets(each.dest_path)]:
            self._record(self._digests, await self._render_afresh(target, lost))

    async def _render_afresh(self, target: TemplateTarget, templates: Sequence[Template]) -> list[Rendering]:
        """Writes each, and returns those that are to be watched."""
        for template in templates:
            self._renderers.pop(template.dest_path, None)
        while True:
            found = await self._render(target, templates)
            if error := next((each.error for each in found if each.error), ""):
                raise StartError(error)
            self._note_trouble(found)
            if not any(each.missing for each in found):
                break
            await self._watches.changed.wait()
        for each in found:
            await target.write_template(each.template, each.contents or b"")
        return [each for each in found if each.queries and not each.template.once]

    async def catch_up(self, target: TemplateTarget) -> None:
        """Writes what has changed before a later start. What cannot be rendered stays as it is."""
        if self._has_asked_for_restart:
            # Its own services are away just now. Without them, their return would restart it again.
            self._has_asked_for_restart = False
        elif self._digests:
            self._record(self._digests, await self._write(target, await self._render(target)))

    async def follow(self, target: Callable[[], TemplateTarget], handler: ChangeModeHandler) -> None:
        """Writes each change while the task runs, and tells the task. Raises StartError."""
        while self._digests:
            found = await self._settled(target)
            if loud := [each.template for each in self._news(found) if each.template.change_mode != "noop"]:
                splay_s = random.uniform(0, self._delay_s(max(each.splay for each in loud), found))
                await asyncio.sleep(max(splay_s, _SETTLE_S))
                found = await self._render(target())
            if news := self._news(found):
                before = self._digests
                self._record({**before, **{each.template.dest_path: _OWED for each in news}})
                written = await self._write(target(), found)
                self._has_asked_for_restart = any(restarts(each.template) for each in written)
                await handler.handle_changes([each.template for each in written])
                self._record(before, written)
            self._note_trouble(found)
            await self._watches.changed.wait()

    async def _settled(self, target: Callable[[], TemplateTarget]) -> list[Rendering]:
        """Renders until what has changed has stayed the same for as long as its `wait` asks."""
        found = await self._render(target())
        if target().alloc.group.feature_level < TEMPLATE_WAIT_LEVEL:
            return found
        waits = [each.template.quiet_time for each in self._news(found)]
        if quiet_s := max((each.min or 0 for each in waits), default=0) / SECOND:
            now = asyncio.get_running_loop().time
            latest = now() + self._delay_s(max(each.max or 4 * (each.min or 0) for each in waits), found)
            due = now() + quiet_s
            with suppress(TimeoutError):
                while now() < latest:
                    async with asyncio.timeout_at(min(due, latest)):
                        await self._watches.changed.wait()
                    before, found = found, await self._render(target())
                    if [each.digest for each in before] != [each.digest for each in found]:
                        due = now() + quiet_s
        return found

    def _delay_s(self, asked_ns: int, found: Sequence[Rendering]) -> float:
        """Returns a delay that was asked for, cut short if the task's leases would end meanwhile."""
        return min([asked_ns / SECOND, *(each.life_s * _DELAY_SHARE for each in found)])

    async def _render(self, target: TemplateTarget, templates: Sequence[Template] = ()) -> list[Rendering]:
        """Renders these, or else those that are watched.

        One answer can lead to another question, so this goes round until there is no new one.
        """
        env, namespace = target.environment(), target.alloc.job.namespace
        templates = templates or [each for each in target.task.templates if each.dest_path in self._digests]
        renderers = [
            self._renderers.setdefault(each.dest_path, TemplateRenderer(each, namespace))
            for each in templates
        ]
        while True:
            known = self._watches.known()
            found = [await renderer.render(env, known) for renderer in renderers]
            self._watches.want(queries := {query for each in found for query in each.queries})
            if queries <= known.keys() or not await self._watches.all_answered(_PATIENCE_S):
                return found

    def _news(self, found: Sequence[Rendering]) -> list[Rendering]:
        return [each for each in found if each.digest not in ("", self._digests[each.template.dest_path])]

    async def _write(self, target: TemplateTarget, found: Sequence[Rendering]) -> list[Rendering]:
        news = self._news(found)
        for each in news:
            try:
                await target.write_template(each.template, each.contents or b"")
            except StartError as error:
                each.error = str(error)
        return [each for each in news if not each.error]

    def _record(self, digests: Mapping[str, str], written: Sequence[Rendering] = ()) -> None:
        digests = {**digests, **{each.template.dest_path: each.digest for each in written}}
        if digests != self._digests:
            self._digests = digests
            self._remember(digests)

    def _note_trouble(self, found: Sequence[Rendering]) -> None:
        """Makes an event of what is missing or failed, once for as long as it lasts."""
        missing = ", ".join(dict.fromkeys(what for each in found for what in each.missing))
        parts = [f"Missing: {missing}"] if missing else []
        parts += [f"The file stays as it was: {each.error}" for each in found if each.error]
        before, self._trouble = self._trouble, ". ".join(parts)
        if self._trouble not in ("", before):
            self._emit("Template", self._trouble)
