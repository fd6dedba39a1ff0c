"""Checks the files that a task asks for: artifacts, templates and the dispatch payload.

What Nomad refuses is an error. What only corral cannot do is a warning, so that the job can be stored.
What depends on a `${...}` is left to the node.
"""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress

from corral.api.findings import Findings, quoted
from corral.api.jobs.artifacts import MODES, Unsupported, read_source
from corral.api.jobs.templates import change_script, change_signal, file_mode, source_fault
from corral.api.templates.errors import TemplateError
from corral.api.templates.parser import parse
from corral.fsm.records.task import Artifact, Task, Template

MAX_CHECKED_TEMPLATE_CHARS = 256 * 2**10  # of one job, which takes up to a second to parse

_CHANGE_MODES = ("noop", "restart", "signal", "script")
_WILL_FAIL = "The task will fail on the node"


def check_task_files(task: Task, path: str, errors: Findings) -> None:
    for position, artifact in enumerate(task.artifacts):
        _check_artifact(artifact, f"{path}.Artifacts[{position}]", errors)
    destinations: set[str] = set()
    for position, template in enumerate(task.templates):
        where = f"{path}.Templates[{position}]"
        _check_template(template, where, errors)
        if template.dest_path and template.dest_path in destinations:
            errors.add(f"{where}.DestPath", f"duplicate destination {quoted(template.dest_path)}")
        destinations.add(template.dest_path)
    if task.dispatch_payload is not None:
        errors.check(f"{path}.DispatchPayload.File", _path_fault(task.dispatch_payload.file, "task/local"))


def add_task_file_warnings(task: Task, path: str, warnings: Findings, *, parses: bool = True) -> None:
    for position, artifact in enumerate(task.artifacts):
        for fault in _source_faults(artifact):
            if isinstance(fault, Unsupported):
                warnings.add(f"{path}.Artifacts[{position}]", f"{fault}. {_WILL_FAIL}")
    for position, template in enumerate(task.templates):
        _add_template_warnings(template, f"{path}.Templates[{position}]", warnings, parses)


def _check_artifact(artifact: Artifact, path: str, errors: Findings) -> None:
    if not artifact.getter_source:
        errors.add(f"{path}.GetterSource", "is missing")
    if artifact.getter_mode not in ("", *MODES):
        errors.add(f"{path}.GetterMode", f"{quoted(artifact.getter_mode)} is not one of {', '.join(MODES)}")
    errors.check(f"{path}.RelativeDest", _path_fault(artifact.relative_dest))
    for fault in _source_faults(artifact):
        if not isinstance(fault, Unsupported):
            errors.add(path, str(fault))


def _source_faults(artifact: Artifact) -> Iterator[ValueError]:
    source = read_source(artifact.getter_source, artifact.getter_options)
    checks: tuple[tuple[Callable[[], object], str], ...] = (
        (source.check_scheme, source.address.partition(":")[0]),
        (source.checksum, source.options.get("checksum", "")),
        (source.packing, source.options.get("archive", "")),
    )
    for check, text in checks:
        if "${" not in text:
            try:
                check()
            except ValueError as fault:
                yield fault


def _check_template(template: Template, path: str, errors: Findings) -> None:
    errors.check(f"{path}.DestPath", _path_fault(template.dest_path) if template.dest_path else "is missing")
    if template.change_mode not in ("", *_CHANGE_MODES):
        errors.add(
            f"{path}.ChangeMode", f"{quoted(template.change_mode)} is not one of {', '.join(_CHANGE_MODES)}"
        )
    try:
        file_mode(template)
    except ValueError as fault:
        errors.add(f"{path}.Perms", str(fault))
    if template.change_mode == "signal" and template.envvars:
        errors.add(
            f"{path}.ChangeMode", "cannot use signals with env var templates: only a restart sets them"
        )
    if template.change_mode == "script":
        try:
            change_script(template)
        except ValueError as fault:
            errors.add(f"{path}.ChangeScript", str(fault))


def _add_template_warnings(template: Template, path: str, warnings: Findings, parses: bool) -> None:
    if fault := source_fault(template):  # no error: real jobs fill the text from a variable that may be empty
        warnings.add(path, f"{fault}. {_WILL_FAIL}")
    if fault := _path_fault(template.source_path):
        warnings.add(f"{path}.SourcePath", f"{fault}. {_WILL_FAIL}")
    try:
        if parses:
            parse(template.embedded_tmpl, template.left_delim, template.right_delim)
    except TemplateError as error:
        warnings.add(f"{path}.EmbeddedTmpl", f"{error}. {_WILL_FAIL}")
    if template.change_mode == "signal":
        try:
            change_signal(template)
        except ValueError as error:
            warnings.add(f"{path}.ChangeSignal", f"{error}. {_WILL_FAIL}")
    with suppress(ValueError):  # that is an error, and is reported as one
        if file_mode(template) > 0o777:
            warnings.add(f"{path}.Perms", "is stored, but corral sets no setuid, setgid or sticky bit")


def _path_fault(path: str, start: str = "task") -> str | None:
    """`start` is where the path begins, even an absolute one, as seen from the allocation's directory."""
    if "\0" in path:
        return "may hold no NUL"
    known = path.partition("${")[0]
    if posixpath.normpath(f"{start}/{known}").partition("/")[0] == "..":
        return f"{quoted(path)} leads out of the allocation's directory"
    return None
