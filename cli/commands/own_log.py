"""`corral monitor`"""

import click

from corral.cli.commands import ids
from corral.cli.terminal import relay
from corral.cli.verbs import acts, json_option
from corral.config.logs import LEVELS
from corral.sdk import Client


@click.command()
@click.option(
    "--log-level", type=click.Choice(LEVELS), default="info", show_default=True, help="The least to show."
)
@click.option("--node", metavar="NODE", help="This node's log, and not that of the server that is asked.")
@json_option
@acts
def monitor(api: Client, log_level: str, node: str | None, as_json: bool) -> None:
    """Follow the log of a server or a node. With --json, each line is an object."""
    node_id = ids.find(api, ids.NODE, node)["ID"] if node else ""
    relay(api.monitor(level=log_level, node_id=node_id, as_json=as_json))
