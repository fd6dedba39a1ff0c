"""Renders a task's templates to files, and reads back those that are meant for its environment."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from corral.api.findings import quoted
from corral.api.jobs.templates import Node, file_mode, parse, source_fault
from corral.client import confined
from corral.client.confined import Owner
from corral.client.env_file import parse_env_file
from corral.client.errors import StartError
from corral.client.interfaces import EnvReplacer
from corral.fsm.records.task import Template

# A task can swap these files for larger ones, and they are read into the agent's memory.
MAX_READ_MB = 1
MAX_RENDERED_MB = 16

_FUNCTIONS: dict[str, Callable[..., str]] = {"env": lambda env, name: env.look_up(name) or ""}
_UNCHANGED = -1  # to chown


def render_templates(templates: Sequence[Template], env: EnvReplacer, owner: Owner | None) -> None:
    """Raises StartError."""
    for template in templates:
        with _blaming(template):
            nodes = parse(_text(template, env), template.left_delim, template.right_delim)
            contents, path = _render(nodes, env), env.host_path(template.dest_path)
            mode = file_mode(template) & 0o777  # with Uid 0, setuid would hand out the agent's rights
            with confined.directory(env.root, path.parent, create=True, owner=owner):
                confined.write(env.root, path, contents, mode, _file_owner(template, owner))


def template_variables(templates: Sequence[Template], env: EnvReplacer) -> dict[str, str]:
    """From the files as they are now. A later template wins. Raises StartError."""
    variables: dict[str, str] = {}
    for template in templates:
        if template.envvars:
            with _blaming(template):
                variables |= parse_env_file(_read(template.dest_path, env))
    return variables


@contextmanager
def _blaming(template: Template) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StartError(f"template {quoted(template.dest_path)}: {cause}") from None


def _text(template: Template, env: EnvReplacer) -> str:
    if fault := source_fault(template):
        raise ValueError(fault)
    if template.embedded_tmpl:
        return template.embedded_tmpl
    return _read(template.source_path, env).decode(errors="surrogateescape")


def _read(path: str, env: EnvReplacer) -> bytes:
    try:
        with confined.open_to_read(env.root, env.host_path(path)) as file:
            contents = file.read((MAX_READ_MB << 20) + 1)
    except OSError as error:
        raise ValueError(f"cannot read {quoted(path)}: {error.strerror or error}") from None
    if len(contents) > MAX_READ_MB << 20:
        raise ValueError(f"{quoted(path)} is larger than {MAX_READ_MB} MB")
    return contents


def _render(nodes: Sequence[Node], env: EnvReplacer) -> io.BytesIO:
    output = io.BytesIO()
    for node in nodes:
        text = node if isinstance(node, str) else _FUNCTIONS[node.function](env, *node.arguments)
        output.write(text.encode(errors="surrogateescape"))
        if output.tell() > MAX_RENDERED_MB << 20:
            raise ValueError(f"it renders to more than {MAX_RENDERED_MB} MB")
    output.seek(0)
    return output


def _file_owner(template: Template, owner: Owner | None) -> Owner | None:
    if template.uid is None and template.gid is None:
        return owner
    uid, gid = owner or (_UNCHANGED, _UNCHANGED)
    return Owner(uid if template.uid is None else template.uid, gid if template.gid is None else template.gid)
