"""Renders one template from the answers that are at hand, and says which others it needs."""

import asyncio
import hashlib
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime

from corral.client.interfaces import EnvReplacer
from corral.client.task.templates.files import blame, read_file, read_text
from corral.client.task.templates.watches import Perishable, ReadFailure
from corral.fsm.records.task import Template
from corral.jobspec.gotemplate.errors import Fault
from corral.jobspec.gotemplate.execution import RenderClock
from corral.jobspec.gotemplate.parser import parse
from corral.jobspec.gotemplate.renderer import render
from corral.jobspec.gotemplate.sources import ClusterQuery, ExternalQuery, Query
from corral.jobspec.gotemplate.values import as_text
from corral.jobspec.templates import change_script, change_signal, file_mode

MAX_QUERIES = 256  # of one template; each holds a connection to a server

# Of their own, so that slow templates hold up nothing else that the agent does in a thread.
_THREADS = ThreadPoolExecutor(2, "template")
_SOME_TIME = datetime.fromtimestamp(0, UTC)
_NOT_YET = {
    "servers": ReadFailure("no server has answered yet"),
    "consul": ReadFailure("no answer has come yet"),  # from Consul or, on a node with none, the servers
    "vault": ReadFailure("Vault has not answered yet"),
}
_NOUNS = {
    "variable": "variable",
    "variables": "variables under",
    "service": "service",
    "services": "the list of services",
}


@dataclass
class Rendering:
    """The outcome of rendering. It has `contents` unless something is `missing` or there is an `error`."""

    template: Template
    queries: set[Query] = field(default_factory=set)
    missing: dict[str, None] = field(default_factory=dict)  # in the order of reading
    error: str = ""
    contents: bytes | None = None
    digest: str = ""
    life_s: float = math.inf  # of the most perishable value in it


class TemplateRenderer:
    def __init__(self, template: Template, namespace: str) -> None:
        self.template = template
        self._namespace = namespace
        self._text: str | None = None  # read once, since the task can change its files

    async def render(self, env: EnvReplacer, known: Mapping[Query, object]) -> Rendering:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, self._render, env, known)

    def _render(self, env: EnvReplacer, known: Mapping[Query, object]) -> Rendering:
        template, result = self.template, Rendering(self.template)
        try:
            _check_settings(template)
            if self._text is None:
                self._text = read_text(template, env)
            body = parse(self._text, template.left_delim, template.right_delim)
            sources = _TemplateSources(result, env, known, self._namespace, self._text)
            strict, clock = template.err_missing_key, RenderClock(datetime.now(UTC))
            steady = contents = render(body, sources, clock, strict_keys=strict)
            if clock.was_read:  # or each look at it would find a change, and restart the task
                steady = render(body, sources, RenderClock(_SOME_TIME), strict_keys=strict)
        except (ValueError, OSError) as error:
            if not result.missing:  # or it may only be for want of that
                result.error = blame(template, error)
        else:
            if not result.missing:
                result.contents, result.digest = contents, hashlib.sha256(steady).hexdigest()
        return result


@dataclass
class _TemplateSources:
    result: Rendering
    env: EnvReplacer
    known: Mapping[Query, object]
    namespace: str
    text: str
    has_read_secrets: bool = False

    def look_up(self, name: str) -> str | None:
        return self.env.look_up(name)

    def read_file(self, path: str) -> str:
        try:
            text = as_text(read_file(path, self.env))
        except ValueError as error:
            is_safe = not self.has_read_secrets or path in self.text
            raise Fault(str(error) if is_safe else "it cannot be read") from None
        self.has_read_secrets = True
        return text

    def read(self, query: Query, *, required: bool) -> object:
        full = query
        if isinstance(query, ClusterQuery):
            full = query._replace(namespace=query.namespace or self.namespace)
        elif query.source == "vault" and query.options and self.result.missing and query not in self.known:
            return None  # it is a write, and may hold a blank in place of what is missing
        if full not in self.result.queries and len(self.result.queries) == MAX_QUERIES:
            raise Fault(f"a template reads at most {MAX_QUERIES} services, variables and lists")
        self.result.queries.add(full)
        value = self.known.get(full, _NOT_YET[query.source])
        if isinstance(value, ReadFailure):
            self.result.missing[f"{self._describe(query)} ({value.cause})"] = None
            return None
        if isinstance(value, Perishable):
            self.result.life_s = min(self.result.life_s, value.life_s)
            value = value.value
        if required and value in (None, []):
            self.result.missing[self._describe(query)] = None
        is_secret = query.source == "vault" or (query.kind == "variable" and required)
        self.has_read_secrets |= is_secret and value is not None
        return value

    def _describe(self, query: Query) -> str:
        if isinstance(query, ExternalQuery):
            if self.has_read_secrets and query.name not in self.text:
                return f"{query.kind} [a name that may come from a secret]"
            return f'{query.kind} "{query.name}"' if query.name else query.kind
        noun = _NOUNS[query.kind]
        if self.has_read_secrets and not (query.name in self.text and query.namespace in self.text):
            return f"{noun} [a name that may come from a variable's value]"
        place = f"{query.name}@{query.namespace}" if query.namespace else query.name
        return noun if query.kind == "services" else f'{noun} "{place}"'


def _check_settings(template: Template) -> None:
    """Raises ValueError for a bad mode, signal or script now, and not when it is needed."""
    file_mode(template)
    if template.change_mode == "signal":
        change_signal(template)
    elif template.change_mode == "script":
        change_script(template)
