"""`corral node intro ...`"""

import click

from corral.cli.verbs import CommandOutput, reads
from corral.sdk import Client


@click.group()
def intro() -> None:
    """Let nodes join without the join key."""


@intro.command()
@click.option("--node-name", default="", metavar="NAME", help="Admit only a node of this name.")
@click.option("--node-pool", default="default", metavar="POOL", help="The pool that the node must join.")
@click.option("--ttl", default="5m", metavar="DURATION", help="How long new nodes can use it, up to 30m.")
@reads
def create(api: Client, node_name: str, node_pool: str, ttl: str) -> CommandOutput:
    """Print an introduction token, which a node takes as its CORRAL_JOIN_KEY."""
    asked = {"NodeName": node_name, "NodePool": node_pool, "TTL": ttl}
    made = api.request("PUT", "/v1/acl/identity/client-introduction-token", asked)
    return CommandOutput(made, [made["JWT"]])
