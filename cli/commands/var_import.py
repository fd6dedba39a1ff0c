"""`corral var import`, which copies the variables of a running Nomad cluster."""

import os
import ssl
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import click

from corral.cli.completion import complete_path
from corral.cli.show.tables import Json, table
from corral.cli.terminal import reporting
from corral.cli.verbs import CommandOutput, reads, text_of
from corral.config import values
from corral.sdk import ApiError, Client
from corral.sdk.endpoints import segment
from corral.sdk.transport import ClientError, HttpTransport, Unreachable

PAGE_SIZE = 200
_FILE: dict[str, Any] = {"metavar": "FILE", "shell_complete": complete_path}


class _Trust(ssl.SSLContext):
    """Can expect another name than the one dialled: Nomad's certificates are for `server.REGION.nomad`."""

    server_name: str | None = None

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_socket(*args, **options)


@click.command("import")
@click.option("--from", "source", metavar="URL", required=True, help="Nomad's address.")
@click.option(
    "--token-file", help="Holds Nomad's token; `-` is standard input. Default: NOMAD_TOKEN.", **_FILE
)
@click.option("--ca-cert", envvar="NOMAD_CACERT", help="Nomad's CA. Default: NOMAD_CACERT.", **_FILE)
@click.option(
    "--client-cert", envvar="NOMAD_CLIENT_CERT", help="To show to Nomad. Default: NOMAD_CLIENT_CERT.", **_FILE
)
@click.option("--client-key", envvar="NOMAD_CLIENT_KEY", help="Its key. Default: NOMAD_CLIENT_KEY.", **_FILE)
@click.option(
    "--tls-server-name",
    metavar="NAME",
    envvar="NOMAD_TLS_SERVER_NAME",
    help="The name in Nomad's certificate, if not its address. Default: NOMAD_TLS_SERVER_NAME.",
)
@click.option("--overwrite", is_flag=True, help="Replace a variable that differs in corral.")
@click.option("--dry-run", is_flag=True, help="Only say what it would do.")
@reads
def import_variables(
    api: Client, source: str, token_file: str | None, overwrite: bool, dry_run: bool, **tls: str | None
) -> CommandOutput:
    """Copy the variables from a running Nomad, from every namespace unless --namespace names one.

    It is safe to repeat, and never prints an item. Exits 1 if some variable differs or could not be copied,
    or if Nomad's token is no management token and lists none.
    """
    meta = click.get_current_context().meta
    if not (meta.get("servers") or os.environ.get("CORRAL_ADDR")) and os.environ.get("NOMAD_ADDR"):
        raise click.UsageError(
            "NOMAD_ADDR may mean either cluster. Name corral with --address or CORRAL_ADDR"
        )
    if not os.environ.get("CORRAL_TOKEN"):  # or it would be sent Nomad's
        api = Client(meta.get("servers"), token="")
    nomad = _connect(source, token_file, **tls)
    namespaces = {each["Name"] for each in api.request("GET", "/v1/namespaces")}
    if api.address() in values.urls(source):
        raise click.UsageError(f"--from and corral's address are both {api.address()}. --from names Nomad")
    rows = []
    for stub in _listed(nomad, meta.get("namespace") or "*"):
        namespace, path, error = stub["Namespace"], stub["Path"], ""
        try:
            if namespace not in namespaces:
                raise ClientError("corral has no such namespace, or your token cannot see it")
            outcome = _copy(nomad, api.in_namespace(namespace), path, overwrite=overwrite, dry_run=dry_run)
        except Unreachable:
            raise  # the rest would get no answer either
        except ClientError as failure:
            outcome, error = "failed", str(failure)
        rows.append({"Namespace": namespace, "Path": path, "Outcome": outcome, "Error": error})
    return _output(rows, is_limited=_is_limited(nomad), dry_run=dry_run)


def _output(rows: Sequence[Json], *, is_limited: bool, dry_run: bool) -> CommandOutput:
    counts = Counter(row["Outcome"] for row in rows)
    summary = ", ".join(f"{number} {outcome}" for outcome, number in sorted(counts.items()))
    news = [row for row in rows if row["Outcome"] != "unchanged"]
    columns = ("Namespace", "Path", "Outcome", *(["Error"] if counts["failed"] else []))
    lines = [*table(news, {name: name for name in columns}), ""] if news else []
    lines.append(f"Variables: {summary}." if rows else "Nomad lists no variables.")
    if is_limited:
        lines.append("It may have more. To see all, give a management token in --token-file or NOMAD_TOKEN.")
    if counts["differing"]:
        lines.append("Those that differ were left as they are. --overwrite replaces them.")
    if dry_run:
        lines.append("This was a dry run: nothing was changed.")
    data = {"DryRun": dry_run, "MayHaveMore": is_limited, "Counts": counts, "Variables": rows}
    has_failed = counts["differing"] or counts["failed"] or (is_limited and not rows)
    return CommandOutput(data, lines, 1 if has_failed else 0)


def _is_limited(nomad: HttpTransport) -> bool:
    """Whether ACLs may hide variables from the token. Nomad leaves those out of a list without a word."""
    try:
        token = nomad.get("/v1/acl/token/self") or {}
    except ClientError as error:
        return "ACL support disabled" not in str(error)
    return token.get("Type") != "management" and token.get("AccessorID") != "acls-disabled"


def _connect(
    source: str,
    token_file: str | None,
    ca_cert: str | None,
    client_cert: str | None,
    client_key: str | None,
    tls_server_name: str | None,
) -> HttpTransport:
    def no_prompt() -> NoReturn:
        raise ValueError("the key has a passphrase, which corral cannot ask for")

    with reporting(ValueError, about="--from"):
        urls = values.urls(source)
    text = text_of(token_file).strip() if token_file else os.environ.get("NOMAD_TOKEN")
    with reporting(ValueError, about=token_file or "NOMAD_TOKEN"):
        token = values.header_secret(text) if text else None
    if not any(url.startswith("https:") for url in urls):
        return HttpTransport(urls, token=token)
    trust = _Trust(ssl.PROTOCOL_TLS_CLIENT)
    trust.server_name = tls_server_name
    if ca_cert:
        with reporting(OSError, about=ca_cert):
            trust.load_verify_locations(ca_cert)
    else:
        trust.load_default_certs()
    if client_cert:
        with reporting(OSError, ValueError, about=f"{client_cert} and its key"):
            trust.load_cert_chain(client_cert, client_key, no_prompt)
    return HttpTransport(urls, token=token, trust=trust)


def _listed(nomad: HttpTransport, namespace: str) -> Iterator[Json]:
    query = {"namespace": namespace, "per_page": str(PAGE_SIZE)}
    while True:
        try:
            page, token = nomad.page("/v1/vars", query)
        except ClientError as error:
            cause = str(error).replace("CORRAL_CACERT", "--ca-cert")
            if isinstance(error, ApiError) and error.status == 404:
                cause = "it has none before version 1.4"
            raise click.ClickException(f"Nomad does not list its variables: {cause}") from None
        yield from page or ()
        if not token:
            return
        query["next_token"] = token


def _copy(nomad: HttpTransport, api: Client, path: str, *, overwrite: bool, dry_run: bool) -> str:
    """Copies one variable, unless it is written in corral meanwhile, and returns the outcome."""
    try:
        items = nomad.get(f"/v1/var/{segment(path)}", namespace=api.namespace).get("Items")
    except Unreachable as error:
        raise click.ClickException(f"Nomad: {error}. Run this again to copy the rest") from None
    except ApiError as error:
        raise ClientError(f"Nomad: {error}") from None
    if not items:
        return "empty"  # it is only a lock
    try:
        present = api.variables.get(path)
    except ApiError as error:
        if error.status != 404:
            raise
        present = None
    if present and present["Items"] == items:
        return "unchanged"
    if present and not overwrite:
        return "differing"
    if not dry_run:
        api.variables.put(path, items, check_index=present["ModifyIndex"] if present else 0)
    return "replaced" if present else "created"
