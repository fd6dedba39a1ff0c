"""Reads a policy's rules, in HCL or JSON. An unknown word is an error: a misspelt "deny" must not pass."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from corral.config.wording import did_you_mean, quoted
from corral.fsm.commands import Refused
from corral.fsm.records.acl import DENY, Grant, Policy, Scope
from corral.jobspec.findings import invalid
from corral.jobspec.hcl import evaluator, parser, syntax, version_one
from corral.jobspec.hcl.errors import HclError, Position, SourceFile
from corral.jobspec.hcl.limits import StepBudget

MAX_RULES_CHARS = 64 * 2**10
MAX_STEPS = 1_000_000
_KEPT_READINGS = 4096
_JSON = re.compile(r"\ufeff?\s*\{")

_READ_SCALING = ("read-job", "read-job-scaling", "list-scaling-policies", "read-scaling-policy")
_READ = ("list-jobs", "parse-job", "host-volume-read", *_READ_SCALING)
_SCALE = (*_READ_SCALING, "scale-job")
_WRITE = (
    *_READ, "scale-job", "submit-job", "dispatch-job", "read-logs", "read-fs", "alloc-lifecycle",
    "alloc-exec", "host-volume-create",
)  # fmt: skip
_BY_NAME_ONLY = ("alloc-node-exec", "host-volume-register", "host-volume-write", "host-volume-delete")
_PARTS_OF_SUBMIT = (
    "register-job", "plan-job", "deregister-job", "purge-job", "revert-job", "stable-job", "tag-job-version",
    "evaluate-job", "force-periodic-job", "promote-deployment", "pause-deployment", "fail-deployment",
    "set-alloc-health-deployment", "gc-allocation",
)  # fmt: skip
# Nomad's policies may name these. They guard features that corral leaves out.
_IDLE = (
    "csi-register-plugin", "csi-write-volume", "csi-read-volume", "csi-list-volume", "csi-mount-volume",
    "sentinel-override", "submit-recommendation", "unblock-deployment", "cancel-deployment",
    "pause-allocation", "delete-service-registration",
)  # fmt: skip
_MOUNT = ("mount-readonly", "mount-readwrite")
_IDLE_BLOCKS = "quota", "plugin", "sentinel"


class _RuleKind(NamedTuple):
    shorthands: Mapping[str, tuple[str, ...]]
    capabilities: tuple[str, ...]
    is_labelled: bool = False


_LEVELS = {"read": ("read",), "write": ("read", "write")}
_KINDS: dict[Scope, _RuleKind] = {
    "namespace": _RuleKind(
        {"read": _READ, "write": _WRITE, "scale": _SCALE},
        (*_WRITE, *_BY_NAME_ONLY, *_PARTS_OF_SUBMIT, *_IDLE),
        True,
    ),
    "node_pool": _RuleKind(
        {"read": ("read",), "write": ("read", "write", "delete")}, ("read", "write", "delete"), True
    ),
    "host_volume": _RuleKind({"read": _MOUNT[:1], "write": _MOUNT}, _MOUNT, True),
    "node": _RuleKind(_LEVELS, ()),
    "agent": _RuleKind(_LEVELS, ()),
    "operator": _RuleKind(
        {"read": ("read", "keyring-read"), "write": ("read", "write", "keyring-read", "keyring-rotate")},
        ("snapshot-save", "license-read", "keyring-read", "keyring-rotate", "keyring-delete"),
    ),
}
_VARIABLES = _RuleKind({}, ("read", "list", "write", "destroy"))
_LABELLED = {"path", *(name for name, kind in _KINDS.items() if kind.is_labelled)}


class _RuleBlock(NamedTuple):
    """One block of a policy, in either syntax."""

    type: str
    label: str | None
    arguments: dict[str, Any]
    blocks: list["_RuleBlock"]
    at: Position | None = None


class _Members(tuple[tuple[str, Any], ...]):
    """A JSON object with all its members. In HCL's JSON, a key that is repeated is a block that is."""


def grants_of(policy: Policy) -> tuple[Grant, ...]:
    """Returns what a stored policy grants.

    The rules are read again, since the first release passed over `host_volume` blocks, and in JSON over
    repeated keys. If what it dropped is malformed, that may have been meant as a deny. So such a block denies
    its volumes, and with such a key the policy only denies.
    """
    if (grants := _read_again(policy.rules)) is not None:
        return grants
    return tuple(each for each in policy.grants if DENY in each.capabilities or not _JSON.match(policy.rules))


@lru_cache(maxsize=_KEPT_READINGS)
def _read_again(text: str) -> tuple[Grant, ...] | None:
    try:
        return read_rules(text, is_stored=True)
    except Refused:
        return None


def read_rules(text: str, *, is_stored: bool = False) -> tuple[Grant, ...]:
    """Returns the grants that a policy's text spells out. Raises Refused."""
    if len(text) > MAX_RULES_CHARS:
        raise invalid(f"Rules: longer than the limit of {MAX_RULES_CHARS} characters")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        if _JSON.match(text):
            [top, *_] = _from_json("a policy", None, json.loads(text, object_pairs_hook=_Members))
        else:
            scope = evaluator.HclScope(StepBudget(MAX_STEPS))
            body = _parse(SourceFile("Rules", text), scope.budget, is_stored=is_stored)
            top = _from_hcl("a policy", None, body, scope, None)
        _check_parts(top, (), (*_KINDS, *_IDLE_BLOCKS))
        if text and not top.blocks:  # Nomad's clients do send none at all
            raise HclError('it has no rules. Write one, such as: namespace "default" { policy = "read" }')
        if not is_stored:
            _check_single_blocks(top)
        grants = tuple(
            grant for block in top.blocks for grant in (_stored_grants if is_stored else _grants)(block)
        )
        msgspec.json.encode(grants)  # an escape in JSON can give half of a character, which cannot be stored
        return grants
    except (HclError, ValueError, RecursionError) as error:
        raise invalid(f"failed to parse ACL policy: {error}") from None


def _parse(source: SourceFile, budget: StepBudget, *, is_stored: bool) -> syntax.HclBody:
    try:
        return version_one.parse_body(source, budget)
    except HclError:
        if not is_stored:
            raise
        return parser.parse_body(source, budget)  # it was stored as HCL 2, where `= {` begins a value


def _from_hcl(
    kind: str, label: str | None, body: syntax.HclBody, scope: evaluator.HclScope, at: Position | None
) -> _RuleBlock:
    arguments = {name: scope.evaluate(each.value) for name, each in body.attributes.items()}
    blocks = [_from_hcl(b.type.lower(), _label_of(b), b.body, scope, b.at) for b in body.blocks]
    return _RuleBlock(kind, label, arguments, blocks, at)


def _label_of(block: syntax.HclBlock) -> str | None:
    kind = block.type.lower()
    if kind == "namespace" and not block.labels:
        raise HclError(
            'a namespace block takes one label, as in namespace "default". With none it is ambiguous: '
            "Nomad 1.3 takes the block's first key for the name, and Nomad 1.11 refuses it",
            block.at,
        )
    if len(block.labels) != (wanted := int(kind in _LABELLED)):
        raise HclError(f"a {kind} block takes {'one' if wanted else 'no'} label", block.at)
    return block.labels[0] if wanted else None


def _from_json(kind: str, label: str | None, body: object) -> list[_RuleBlock]:
    """Returns the block, and one more for each argument that it repeats, so that a deny beats all."""
    first, *_ = blocks = [_RuleBlock(kind, label, {}, [])]
    for name, value in _members(kind, body):
        if name in first.arguments:
            blocks.append(_RuleBlock(kind, label, {name: value}, []))
        elif (word := name.lower()) in ("policy", "capabilities"):
            first.arguments[name] = value
        elif word in _LABELLED:
            first.blocks.extend(block for each in _members(name, value) for block in _from_json(word, *each))
        else:
            first.blocks.extend(_from_json(word, None, value))
    return blocks


def _members(kind: str, value: object) -> Iterator[tuple[str, Any]]:
    """Yields an object's members. In HCL's JSON, any object may be a list of its parts."""
    parts = value if isinstance(value, list) else [value]
    for part in parts:
        if not isinstance(part, _Members):
            raise HclError(f"{quoted(kind)} must hold an object")
        yield from part


def _check_single_blocks(top: _RuleBlock) -> None:
    """Refuses a second block of a kind that has no label. Adding them up could give more than Nomad does."""
    for scope, kind in _KINDS.items():
        if not kind.is_labelled and (repeats := [each for each in top.blocks if each.type == scope][1:]):
            raise HclError(
                f"{scope} has more than one rule, which is ambiguous: Nomad 1.3 keeps only the last, and "
                "Nomad 1.11 refuses a second block. Join them into one",
                repeats[0].at,
            )


def _stored_grants(block: _RuleBlock) -> Iterator[Grant]:
    try:
        yield from _grants(block)
    except HclError:
        if block.type != "host_volume":
            raise
        yield Grant("host_volume", (DENY,), block.label or "*")


def _grants(block: _RuleBlock) -> Iterator[Grant]:
    for scope, kind in _KINDS.items():
        if block.type != scope:
            continue
        _check_parts(block, ("policy", "capabilities"), ("variables",) if scope == "namespace" else ())
        name = "*" if block.label is None else block.label
        yield Grant(scope, _capabilities(block, kind), name)
        for variables in block.blocks:
            _check_parts(variables, (), ("path",))
            yield from (_variables_grant(name, path) for path in variables.blocks)


def _variables_grant(namespace: str, path: _RuleBlock) -> Grant:
    _check_parts(path, ("capabilities",), ())
    if not path.label or path.label.startswith("/"):
        raise HclError('the path of a variable is not empty, and does not start with "/"', path.at)
    given = _capabilities(path, _VARIABLES)
    return Grant("variables", (*given, "list") if "read" in given else given, namespace, path.label)


def _capabilities(block: _RuleBlock, kind: _RuleKind) -> tuple[str, ...]:
    shorthands, listed = {**kind.shorthands, DENY: (DENY,), "": ()}, _argument(block, "capabilities", [])
    if not isinstance(listed, list):
        raise HclError("capabilities must be a list", block.at)
    policy = _word(block, "policy", _argument(block, "policy", ""), tuple(shorthands))
    named = (_word(block, "capability", each, (*kind.capabilities, DENY)) for each in listed)
    return (*shorthands[policy], *named)


def _argument(block: _RuleBlock, name: str, default: object) -> object:
    """Finds an argument in any case, as Nomad does."""
    spellings = [each for each in block.arguments if each.lower() == name]
    if len(spellings) > 1:
        raise HclError(f"{name} is set twice, as {' and '.join(map(quoted, spellings))}. Keep one", block.at)
    return block.arguments[spellings[0]] if spellings else default


def _word(block: _RuleBlock, noun: str, value: object, known: tuple[str, ...]) -> str:
    if not isinstance(value, str):
        raise HclError(f"a {noun} must be a string", block.at)
    if value not in known:
        raise HclError(f"{block.type} has no {noun} {quoted(value)}{did_you_mean(value, known)}", block.at)
    return value


def _check_parts(block: _RuleBlock, arguments: tuple[str, ...], blocks: tuple[str, ...]) -> None:
    for name in block.arguments:
        _word(block, "argument", name.lower(), arguments)
    for each in block.blocks:
        _word(block._replace(at=each.at), "block", each.type, blocks)
