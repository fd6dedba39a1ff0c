"""The `corral` command.

Every command is declared at import, and loads what it needs only when it runs: aiohttp and NumPy
take most of a second to import, which `corral job run` should not pay.
"""

import io
import sys

import click

from corral import __version__
from corral.cli.daemons import client, server
from corral.cli.dev import dev
from corral.cli.job import job
from corral.cli.metricset.commands import metricset
from corral.cli.operator import operator
from corral.cli.terminal import Commands
from corral.cli.tls import tls
from corral.cli.topology import topology


@click.group(
    cls=Commands,
    commands=[client, dev, job, metricset, operator, server, tls, topology],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="corral %(version)s")
def main() -> None:
    """A Raft-replicated workload scheduler that speaks Nomad's API."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a task can print what the locale cannot spell
