"""The views of the web page that stand for the addresses which `nomad ui` opens."""

from functools import partial
from urllib.parse import quote, unquote

_LISTS = {
    "jobs": "jobs",
    "clients": "nodes",
    "servers": "cluster",
    "topology": "cluster",
    "evaluations": "cluster",
    "variables": "variables",
    "storage": "volumes",
    "settings": "token",  # to which Nomad's page has an OIDC provider send the browser back
}
_segment = partial(quote, safe="")


def place_of(raw_path: str, namespace: str) -> str | None:
    """Returns what follows `#/` for a path below `/ui/`, or None if that is no address of Nomad's."""
    section, _, rest = raw_path.rstrip("/").partition("/")
    first = _segment(unquote(rest.partition("/")[0]))
    if section == "jobs" and rest:
        job_id, at, named = unquote(rest).rpartition("@")
        if not at:
            return f"jobs/{_segment(namespace)}/{_segment(named)}"
        return f"jobs/{_segment(named.partition('/')[0])}/{_segment(job_id)}"
    if section == "clients" and rest:
        return f"nodes/{first}"
    if section == "allocations" and rest:
        return f"allocations/{first}"
    return _LISTS.get(section)
