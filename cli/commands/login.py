"""`corral login` and `corral ui`"""

import contextlib
import os
import secrets
import time
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import click

from corral.cli.commands.acl import issued, quiet_option
from corral.cli.completion import complete_path
from corral.cli.terminal import say
from corral.cli.verbs import CommandOutput, reads, text_of
from corral.config.plain_text import printable
from corral.sdk import Client, records

CALLBACK_PATH = "/oidc/callback"
PATIENCE_S = 600.0  # as long as the servers allow

_no_browser_option = click.option("--no-browser", is_flag=True, help="Only print the URL.")


@click.command()
@click.option("--method", default="", metavar="NAME", help="The auth method. Default: the cluster's default.")
@click.option(
    "--jwt",
    "jwt_file",
    metavar="FILE",
    shell_complete=complete_path,
    help="Log in with this JWT. `-` is stdin.",
)
@click.option(
    "--callback-port",
    type=click.IntRange(1, 65535),
    default=4649,
    show_default=True,
    metavar="PORT",
    help=f"The provider sends the browser back to http://localhost:PORT{CALLBACK_PATH}.",
)
@_no_browser_option
@quiet_option
@reads
def login(
    api: Client, method: str, jwt_file: str | None, callback_port: int, no_browser: bool, quiet: bool
) -> CommandOutput:
    """Get a token by single sign-on: in a browser, or with a JWT."""
    if jwt_file:
        return issued(api.acl.login(text_of(jwt_file).strip(), method), quiet)
    return issued(_in_browser(api, method, callback_port, opens=not no_browser), quiet)


@click.command()
@click.option("--authenticate", is_flag=True, help="Sign the page in with your token, by a one-time token.")
@_no_browser_option
@reads
def ui(api: Client, authenticate: bool, no_browser: bool) -> CommandOutput:
    """Print the URL of the web page, and open it."""
    query = f"?ott={api.acl.one_time_token()}" if authenticate else ""
    url = f"{api.address()}/ui/{query}"
    if not no_browser:
        _open(url)
    return CommandOutput({"URL": url}, [url])


def _in_browser(api: Client, method: str, port: int, *, opens: bool) -> records.Token:
    redirect_uri, nonce = f"http://localhost:{port}{CALLBACK_PATH}", secrets.token_urlsafe()
    try:
        listener = _Listener(("127.0.0.1", port), _Callback)
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {error.strerror}") from None
    with listener:
        url = api.acl.oidc_auth_url(redirect_uri, nonce, method)
        listener.state = _query(url)["state"]
        say(f"Log in at {url}", err=True)
        if opens:
            _open(url)
        deadline = time.monotonic() + PATIENCE_S
        while not listener.answer and time.monotonic() < deadline:
            listener.handle_request()
    if not (answer := listener.answer):
        raise click.ClickException(f"the browser did not come back in {PATIENCE_S:g} s")
    if "code" not in answer:
        cause = answer.get("error_description") or answer.get("error", "it gave no code")
        raise click.ClickException(f"the provider refused the login: {printable(cause)}")
    return api.acl.complete_oidc(redirect_uri, nonce, answer, method)


def _open(url: str) -> None:
    """Opens the user's browser, or a graphical one. One in the terminal would keep this command waiting."""
    with contextlib.suppress(webbrowser.Error):
        browser = webbrowser.get()
        if os.environ.get("BROWSER") or type(browser) not in (webbrowser.GenericBrowser, webbrowser.Elinks):
            browser.open(url)


def _query(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))


class _Listener(HTTPServer):
    timeout = 1.0
    state = ""  # of the login that it waits for
    answer: dict[str, str] | None = None


class _Callback(BaseHTTPRequestHandler):
    server: _Listener
    timeout = 2.0  # browsers open connections that they never use

    def do_GET(self) -> None:
        query = _query(self.path)
        if urlsplit(self.path).path != CALLBACK_PATH or query.get("state") != self.server.state:
            self.send_error(404)
            return
        self.server.answer = query
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can close this page, and go back to the terminal.\n")

    def log_message(self, *_: object) -> None:
        """Logs nothing, since the URL holds the code."""
