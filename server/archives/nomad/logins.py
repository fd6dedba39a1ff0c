"""Auth methods and binding rules."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, Literal

from msgspec import field

from corral.fsm.commands import Refused
from corral.fsm.records.base import Index, Nanoseconds, Record
from corral.fsm.records.login import (
    DEFAULT_NAME_FORMAT,
    AuthConfig,
    AuthMethod,
    BindingRule,
    BindType,
    Leeways,
    MethodType,
)
from corral.fsm.store.state import State
from corral.jobspec.decoding import Json
from corral.jobspec.filters.syntax import parse
from corral.server.archives.nomad.report import BadRecord, ImportReport, named
from corral.server.archives.nomad.values import RecordReader, unix_ns

_CLAIM = re.compile(r"\$\{\s*value\.[\w.-]+\s*\}")  # all that a login fills in


class _Stamped(Record, frozen=True, kw_only=True):
    create_time: datetime | None = None
    modify_time: datetime | None = None
    create_index: Index = 0
    modify_index: Index = 0

    def stamps(self) -> dict[str, Any]:
        return {
            "create_time": unix_ns(self.create_time),
            "modify_time": unix_ns(self.modify_time),
            "create_index": self.create_index,
            "modify_index": self.modify_index,
        }


class _RestOfConfig(Record, frozen=True):
    client_secret: str = field(default="", name="OIDCClientSecret")
    verbose_logging: bool = False
    expiration_leeway: int = 0
    not_before_leeway: int = 0
    clock_skew_leeway: int = 0


class _NomadMethod(_Stamped, frozen=True):
    name: str
    type: MethodType
    max_token_ttl: Nanoseconds
    config: AuthConfig
    token_locality: Literal["local", "global"] = "local"
    token_name_format: str = ""
    default: bool = False


class _NomadRule(_Stamped, frozen=True):
    id: str
    auth_method: str
    bind_type: BindType
    bind_name: str = ""
    selector: str = ""
    description: str = ""


_METHOD, _REST, _RULE = RecordReader(_NomadMethod), RecordReader(_RestOfConfig), RecordReader(_NomadRule)


class LoginImporter:
    """Collects the records. Its `add` methods raise BadRecord."""

    def __init__(self, report: ImportReport) -> None:
        self._report = report
        self._methods: list[AuthMethod] = []
        self._rules: defaultdict[str, list[BindingRule]] = defaultdict(list)  # by method

    def add_method(self, raw: Json) -> None:
        read = _METHOD.read(raw)
        rest = _REST.read(raw["Config"])
        if raw["Config"].get("OIDCClientAssertion"):
            raise BadRecord("corral signs no client assertions. Create it with an OIDCClientSecret")
        if not read.max_token_ttl:
            raise BadRecord("its tokens would never expire")
        if rest.verbose_logging:
            self._report.note(named("auth method", read.name), "VerboseLogging is off: corral logs no claims")
        leeways = rest.expiration_leeway, rest.not_before_leeway, rest.clock_skew_leeway
        self._methods.append(
            AuthMethod(
                read.name,
                read.type,
                read.max_token_ttl,
                read.config,
                Leeways(*(1 if each < 0 else min(each, 2**62) for each in leeways)),  # below 0 means none
                read.token_locality,
                read.token_name_format or DEFAULT_NAME_FORMAT,
                read.default,
                rest.client_secret,
                has_client_secret=bool(rest.client_secret),
                **read.stamps(),
            )
        )

    def add_rule(self, raw: Json) -> None:
        read = _RULE.read(raw)
        fields = read.id, read.auth_method, read.bind_type, read.bind_name, read.selector, read.description
        self._rules[read.auth_method].append(BindingRule(*fields, **read.stamps()))

    def finish(self, state: State, might_gain: Callable[[Collection[BindingRule]], bool]) -> None:
        """Keeps all of a method's rules or none, since what one binds may limit what the others do."""
        for method in self._methods:
            state.auth_methods.put(method)
        for name, rules in self._rules.items():
            if any("${" in _CLAIM.sub("", rule.bind_name) for rule in rules):
                cause = "one has more than ${value.NAME} in its BindName, which corral cannot fill in"
            elif fault := next(filter(None, map(_selector_fault, rules)), None):
                cause = f"one has a Selector that corral cannot read. {fault}"
            elif might_gain(rules):
                cause = "one may bind a policy that is left out, and that may have limited the others"
            else:
                for rule in rules:
                    state.binding_rules.put(rule)
                continue
            self._report.note(named("auth method", name), f"has lost its binding rules: {cause}")


def _selector_fault(rule: BindingRule) -> str | None:
    try:
        if rule.selector.strip():
            parse(rule.selector)
    except Refused as refused:
        return refused.message
    return None
