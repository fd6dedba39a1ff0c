"""The web page's files. They hold no data, so they need no token."""

from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from corral.api.call import Call
from corral.api.nomad_links import place_of
from corral.api.siblings import sibling_urls
from corral.web.replies import HttpError

ALIVE_PATH = "/ui/alive"

_FOLDER = Path(__file__).parents[1] / "page"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
# The last two make the browser refuse any string as HTML, should a script ever try to set one.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-cache",  # so that an upgrade never leaves a mix of old and new modules
}


class _File(NamedTuple):
    body: bytes
    content_type: str
    tag: str


@cache
def _files() -> dict[str, _File]:
    """Returns the page's files by URL path. A request only picks from these, so it can name no other."""
    files = {}
    for path in _FOLDER.rglob("*"):
        if content_type := _TYPES.get(path.suffix):
            body, name = path.read_bytes(), path.relative_to(_FOLDER).as_posix().removesuffix("index.html")
            files[f"/ui/{name}"] = _File(body, content_type, f'"{sha256(body).hexdigest()[:16]}"')
    return files


async def to_page(call: Call) -> web.Response:
    return _redirect(call, "ui/")


def _redirect(call: Call, path: str, fragment: str = "") -> web.Response:
    """Keeps the query, which may have a one-time token, or what an OIDC provider has answered."""
    query = call.request.rel_url.raw_query_string
    return web.Response(status=307, headers={"Location": f"{path}{query and '?'}{query}{fragment}"})


async def page_file(call: Call) -> web.Response:
    if call.request.path == "/ui":
        return await to_page(call)
    if (file := _files().get(call.request.path)) is None:
        return _to_view(call)
    # The page may ask the other servers whether they are alive. They let it do nothing else.
    reachable = ["'self'"]
    if file.content_type == "text/html":
        reachable += [url + ALIVE_PATH for url in await sibling_urls(call)]
    policy = f"{_POLICY}; connect-src {' '.join(reachable)}"
    headers = {**_HEADERS, "Content-Security-Policy": policy, "ETag": file.tag}
    if call.request.headers.get("If-None-Match") == file.tag:
        return web.Response(status=304, headers=headers)
    return web.Response(body=file.body, headers=headers, content_type=file.content_type, charset="utf-8")


def _to_view(call: Call) -> web.Response:
    """Sends an address of Nomad's page on to the same view of this one."""
    url = call.request.rel_url
    if (place := place_of(url.raw_path.removeprefix("/ui/"), call.namespace)) is None:
        raise HttpError(404, "The web page has no such file. It starts at /ui/")
    # Relative, so that it also holds behind a proxy that adds a prefix.
    return _redirect(call, "../" * (url.raw_path.count("/") - 2) or "./", f"#/{place}")


async def alive(call: Call) -> web.Response:
    """Tells the page of another server that this is of the same cluster, and knows a leader."""
    server, origin = call.server, call.request.headers.get("Origin", "")
    cluster_id = server.state.cluster_id
    if not (server.raft.leader and cluster_id and call.text("cluster") == cluster_id):
        raise HttpError(503, "This server has no leader, or is of another cluster")
    # Credentials are for a client certificate. The answer is empty, so it gives nothing away.
    readable = {"Access-Control-Allow-Origin": origin, "Access-Control-Allow-Credentials": "true"}
    is_named = origin.isascii() and origin.startswith("http")
    return web.Response(status=204, headers={"Cache-Control": "no-store", **(readable if is_named else {})})
