"""The `corral` command.

A command's module is imported only when it is asked for, and loads what is heavy only when it runs:
aiohttp and NumPy take most of a second to import, which `corral job status` should not pay.
"""

import io
import sys

import click

from corral import __version__
from corral.cli.tree import LazyGroup, RootGroup

job = LazyGroup(
    "job",
    help="Run jobs, and see how they do.",
    modules={
        "commands.alloc_exec": "action",
        "commands.job.files": "init parse plan run validate",
        "commands.job.reads": "allocs deployments explain history inspect status",
        "commands.job.actions": "dispatch eval periodic promote retry revert scale start stop",
        "commands.job.restart": "restart",
        "commands.job.wait": "wait",
    },
)
operator = LazyGroup(
    "operator",
    help="Look after the cluster.",
    modules={
        "commands.operator.cluster": "scheduler",
        "commands.operator.keyring": "keyring",
        "commands.operator.raft": "raft",
        "commands.operator.snapshot": "snapshot",
    },
)


@click.group(
    cls=RootGroup,
    commands=[job, operator],
    modules={
        "completion": "completion",
        "daemon.commands": "client server",
        "dev.command": "dev",
        "doctor.command": "doctor",
        "metricset.commands": "metricset",
        "commands.acl": "acl",
        "commands.alloc": "alloc",
        "commands.operator.cluster": "system",
        "commands.deployment": "deployment",
        "commands.evaluation": "eval",
        "commands.login": "login ui",
        "commands.namespace": "namespace",
        "commands.node.node": "node",
        "commands.own_log": "monitor",
        "commands.queue": "queue",
        "commands.replay": "replay",
        "commands.run.command": "run",
        "commands.service": "service",
        "commands.usage": "usage",
        "commands.var": "var",
        "commands.volume": "volume",
        "commands.tls": "tls",
        "commands.topology": "topology",
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="corral %(version)s")
def main() -> None:
    """A Raft-replicated workload scheduler that speaks Nomad's API.

    New here? Start `corral dev`, and in another terminal run `corral job init`.

    CORRAL_ADDR and CORRAL_TOKEN, else NOMAD_ADDR and NOMAD_TOKEN, say which cluster.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a task can print what the locale cannot spell
