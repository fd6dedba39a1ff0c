"""Which cluster a command speaks to, and what the user is told when that fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from corral import sdk
from corral.config import values
from corral.config.errors import SettingsError
from corral.sdk.transport import ApiError, ClientError, HttpTransport, Unreachable


def remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
    """Stores an option in `ctx.meta`, under its name, for code that is far from its command."""
    ctx.meta[str(option.name)] = value


address_option = click.option(
    "--address",
    "servers",
    metavar="URL,...",
    type=lambda text: ",".join(values.urls(text)),
    expose_value=False,
    callback=remember,
    help="The servers, tried in order. Default: CORRAL_ADDR, NOMAD_ADDR, or this machine.",
)
namespace_option = click.option(
    "--namespace",
    metavar="NAME",
    expose_value=False,
    callback=remember,
    help="The namespace, or * for all. Default: CORRAL_NAMESPACE, NOMAD_NAMESPACE, or default.",
)


def client_of(ctx: click.Context) -> sdk.Client:
    return sdk.Client(ctx.meta.get("servers"), namespace=ctx.meta.get("namespace"))


@contextmanager
def connect() -> Iterator[HttpTransport]:
    """Gives the bare transport, for blocking queries and archives. Its failures become messages."""
    servers = click.get_current_context().meta.get("servers")
    with explained():
        yield HttpTransport.from_environment({**os.environ, **({"CORRAL_ADDR": servers} if servers else {})})


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        if "(HTTP 503)" in str(error):  # the address is right, and a leader or a node is missing
            raise click.ClickException(str(error)) from None
        raise click.ClickException(
            f"{error}.\nCORRAL_ADDR says where the servers are. `corral dev` starts a local cluster."
        ) from None
    except (ClientError, SettingsError) as error:
        raise click.ClickException(with_advice(error)) from None


def with_advice(error: Exception) -> str:
    denied = isinstance(error, ApiError) and error.status == 403 and "Permission denied" in str(error)
    return f"{error}\nCORRAL_TOKEN must hold a token that allows this." if denied else str(error)
