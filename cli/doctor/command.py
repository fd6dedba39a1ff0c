"""`corral doctor server` and `corral doctor client`"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click

from corral.cli.daemon.commands import flags_of
from corral.cli.doctor.findings import Finding, Status
from corral.cli.show.tables import aligned
from corral.cli.terminal import Line, Styled, say, say_json
from corral.cli.verbs import json_option
from corral.config.load import load
from corral.config.settings import ClientSettings, ServerSettings, Settings, SettingsError

_EXIT: Mapping[Status, int] = {"ok": 0, "skipped": 0, "warning": 1, "failed": 2}
_COLOURS: Mapping[Status, str] = {"ok": "green", "skipped": "dim", "warning": "yellow", "failed": "red"}


@click.group()
def doctor() -> None:
    """Check a server or a node, and say how to mend what is wrong.

    Run it on that machine, as the same user and with the same settings. It changes nothing. The exit
    status is 0 if all is well, 1 after a warning, and 2 after a failure.
    """


@doctor.command(params=flags_of(ServerSettings))
@json_option
def server(config: Path | None, as_json: bool, **flags: object) -> None:
    """Check a server's disk, certificates, snapshots, peers, clock and feature level."""
    _report(_examine(ServerSettings, config, flags), as_json=as_json)


@doctor.command(params=flags_of(ClientSettings))
@json_option
def client(config: Path | None, as_json: bool, **flags: object) -> None:
    """Check a node's disk, certificates, servers, clock, cgroups, CNI plugins, engine and sandbox."""
    _report(_examine(ClientSettings, config, flags), as_json=as_json)


def _examine(kind: type[Settings], config: Path | None, flags: Mapping[str, object]) -> list[Finding]:
    import asyncio

    from corral.cli.doctor.checks import examine

    try:
        settings = load(kind, file=config, environ=os.environ, flags=flags)
    except SettingsError as error:
        return [Finding("settings", "failed", str(error), "Correct that, and the other checks can run.")]
    return asyncio.run(examine(settings))


def _report(findings: Sequence[Finding], *, as_json: bool) -> None:
    if as_json:
        say_json([{name.title(): value for name, value in each._asdict().items()} for each in findings])
    else:
        say(*aligned(list(_rows(findings))))
    raise click.exceptions.Exit(max(_EXIT[each.status] for each in findings))


def _rows(findings: Sequence[Finding]) -> Iterator[list[Line]]:
    for check, status, detail, remedy in findings:
        yield [Styled(status, _COLOURS[status]), check, detail]
        if remedy:
            yield ["", "", Styled(remedy, "bold")]
