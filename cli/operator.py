"""`corral operator ...`"""

import click

from corral.cli.raft import raft
from corral.cli.snapshot import snapshot


@click.group(commands=[raft, snapshot])
def operator() -> None:
    """Look after the cluster.

    CORRAL_ADDR and CORRAL_TOKEN, else NOMAD_ADDR and NOMAD_TOKEN, say which cluster.
    """
