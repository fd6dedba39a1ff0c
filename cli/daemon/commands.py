"""`corral server` and `corral client`. Their flags derive from the settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import click
from msgspec.structs import replace

from corral.cli.completion import complete_path
from corral.cli.terminal import reporting
from corral.cli.tree import LazyGroup
from corral.config import values
from corral.config.load import SettingField, load, options
from corral.config.settings import ClientSettings, ServerSettings, Settings, SettingsError

S = TypeVar("S", bound=Settings)


def flags_of(kind: type[Settings]) -> list[click.Parameter]:
    config = click.Option(
        ["--config"], metavar="FILE", type=Path, shell_complete=complete_path, help="A TOML file of settings."
    )
    return [config, *(_flag(option) for option in options(kind) if not option.setting.secret)]


def _flag(option: SettingField) -> click.Option:
    name, setting = option.flag, option.setting
    note = " Required." if option.required else f" Default: {option.default}." if option.default else ""
    text = setting.help + note
    if option.is_collection:
        return click.Option(
            [name],
            multiple=True,
            callback=lambda _context, _parameter, given: values.Repeated(given) or None,
            metavar=setting.metavar,
            help=text,
        )
    if setting.read is values.boolean:  # alone, it means true
        return click.Option([name], is_flag=False, flag_value="true", metavar="[BOOL]", help=text)
    complete = complete_path if setting.metavar in ("FILE", "DIR", "PATH") else None
    return click.Option([name], metavar=setting.metavar, help=text, shell_complete=complete)


def _settings(kind: type[S], file: Path | None, flags: Mapping[str, object]) -> S:
    with reporting(SettingsError):
        return load(kind, file=file, environ=os.environ, flags=flags)


@click.group(
    cls=LazyGroup,
    modules={"commands.operator.cluster": "members"},
    params=flags_of(ServerSettings),
    invoke_without_command=True,
    subcommand_metavar="[members]",
)
def server(config: Path | None, **flags: object) -> None:
    """Run a server, or list the servers.

    Flags beat CORRAL_* variables, which beat the --config file. A cluster of several servers needs
    CORRAL_CLUSTER_KEY. With CORRAL_JOIN_KEY, only nodes that know it can join.
    """
    if click.get_current_context().invoked_subcommand:
        return
    settings = _settings(ServerSettings, config, flags)
    # OpenBLAS starts a spinning thread for each core as NumPy loads, and the scheduler has no use for them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from corral.cli.daemon.server import run_server

    run_server(settings)


@click.command(params=flags_of(ClientSettings))
def client(config: Path | None, **flags: object) -> None:
    """Run a node agent, which runs the tasks placed on this machine.

    Flags beat CORRAL_* variables, which beat the --config file. Set CORRAL_JOIN_KEY if the servers do.
    """
    settings = _settings(ClientSettings, config, flags)
    if config:  # which may hold the join key
        settings = replace(settings, exec_hidden_paths=(*settings.exec_hidden_paths, config.absolute()))
    from corral.cli.daemon.client import run_client

    run_client(settings)
