"""Checks the `identity` and `vault` blocks of a group's tasks."""

import re

from corral.config.wording import quoted
from corral.fsm.records.base import SECOND
from corral.fsm.records.identity import DEFAULT_NAME, Identity, Vault
from corral.fsm.records.job import TaskGroup
from corral.jobspec.findings import Findings, Review, repeats
from corral.jobspec.templates import change_signal
from corral.jobspec.validate.task_files import path_fault

MAX_IDENTITIES = 32  # of a task
MAX_AUDIENCE_CHARS = 2048  # so that a token fits in a header

_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_VAULT_NAMESPACE = re.compile(r"[!-~]{0,256}")  # it goes into a header
_CHANGE_MODES = ("", "noop", "restart", "signal")


def review_identities(group: TaskGroup, path: str, review: Review) -> None:
    for number, task in enumerate(group.tasks):
        where, identities = f"{path}.Tasks[{number}]", group.identities_of(task)
        if vault := group.vault_of(task):
            _review_vault(vault, f"{where}.Vault", review)
        if len(identities) > MAX_IDENTITIES:
            review.errors.add(f"{where}.Identities", f"the limit is {MAX_IDENTITIES} a task")
            continue
        places = [f"{where}.Identity"] * (task.identity is not None)
        places += (f"{where}.Identities[{position}]" for position in range(len(identities)))
        for position, _ in repeats(each.variable for each in identities):
            name = quoted(identities[position].name)
            review.errors.add(f"{places[position]}.Name", f"another identity is named {name}")
        for identity, place in zip(identities, places, strict=False):
            _review_identity(identity, place, review)


def _review_identity(identity: Identity, path: str, review: Review) -> None:
    errors = review.errors
    if not _NAME.fullmatch(identity.name):
        errors.add(f"{path}.Name", 'must be 1 to 128 letters, digits, "-" or "_"')
    if not all(identity.audience) or sum(len(each) + 3 for each in identity.audience) > MAX_AUDIENCE_CHARS:
        errors.add(f"{path}.Audience", f"takes names that are not empty, and {MAX_AUDIENCE_CHARS} characters")
    if 0 < identity.ttl < SECOND:
        errors.add(f"{path}.TTL", "must be at least 1 s")
    if identity.filepath and not identity.file:
        errors.add(f"{path}.Filepath", "needs file = true")
    errors.check(f"{path}.Filepath", path_fault(identity.filepath))
    if identity.service_name:
        errors.add(f"{path}.ServiceName", "is only for the identity of a service; remove it")
    _check_change_mode(identity, path, errors)
    if identity.change_signal and identity.change_mode != "signal":
        errors.add(f"{path}.ChangeSignal", 'needs change_mode = "signal"')
    if identity.ttl and identity.env and identity.change_mode != "restart":
        review.warnings.add(path, 'the token in the environment will expire; set change_mode = "restart"')
    if identity.name != DEFAULT_NAME and not (identity.audience and identity.ttl):
        review.warnings.add(path, "without both aud and ttl, anyone who gets this token can go on using it")


def _review_vault(vault: Vault, path: str, review: Review) -> None:
    if vault.cluster not in ("", "default"):
        review.refuse(f"{path}.Cluster", "a node has one Vault at most; remove it", vault.cluster)
    if not _VAULT_NAMESPACE.fullmatch(vault.namespace):
        review.errors.add(f"{path}.Namespace", "must be at most 256 ASCII characters, with no space")
    _check_change_mode(vault, path, review.errors)
    if vault.policies:
        review.warnings.add(
            f"{path}.Policies", "are checked at login, but only a role grants them; give them to the role"
        )


def _check_change_mode(block: Identity | Vault, path: str, errors: Findings) -> None:
    errors.check_choice(f"{path}.ChangeMode", block.change_mode, _CHANGE_MODES)
    if block.change_mode == "signal":
        with errors.catching(f"{path}.ChangeSignal"):
            change_signal(block)
