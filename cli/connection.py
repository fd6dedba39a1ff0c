import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from corral.api.client import Client, ClientError, Unreachable
from corral.config.settings import SettingsError


@contextmanager
def connect() -> Iterator[Client]:
    """A client for the cluster that the environment names. Its failures become messages."""
    try:
        yield Client.from_environment(os.environ)
    except Unreachable as error:
        raise click.ClickException(
            f"{error}.\nCORRAL_ADDR says where the servers are. `corral dev` starts a local cluster."
        ) from None
    except (ClientError, SettingsError) as error:
        raise click.ClickException(str(error)) from None
