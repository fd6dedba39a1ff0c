"""Checks a machine against its cluster: who answers, the clocks, and the feature level. It needs no token."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from ssl import SSLContext
from typing import NamedTuple

import aiohttp
import msgspec

from corral.api.access.introductions import NOT_OF_THIS_KEY, REMEDY, claimed_introduction
from corral.cli.doctor.findings import Finding
from corral.cli.terminal import describe
from corral.client.errors import AgentError
from corral.client.node.lease import UNKNOWN_NODE, own_work_path
from corral.client.node.membership import stored_cluster_id
from corral.client.state.store import stored_identity
from corral.config.settings import ClientSettings, ServerSettings
from corral.config.tls import Tls
from corral.config.tls_errors import explain, tls_cause
from corral.config.values import Address
from corral.fsm.levels import FEATURE_LEVEL, FIRST_LEVEL
from corral.fsm.records.base import Record
from corral.web.headers import CLUSTER_HEADER, JOIN_KEY_HEADER, NO_CLUSTER, REHEARSAL_HEADER, TOKEN_HEADER

PATIENCE_S = 5.0
SKEWED_S, BADLY_SKEWED_S = 2.0, 30.0
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_REACH, _LEVEL = "reachability", "feature level"


class _NoAnswer(Exception):
    pass


class _Gauge(Record, frozen=True):
    name: str
    value: float
    labels: Mapping[str, str] = {}


class _Metrics(Record, frozen=True):
    gauges: list[_Gauge]


class _Report(NamedTuple):
    """What one server says."""

    url: str
    leader: str
    ahead_s: float  # its clock, of this machine's
    cluster_id: str
    gauges: list[_Gauge]

    def value(self, name: str) -> float | None:
        return next((each.value for each in self.gauges if each.name == name), None)

    def by_peer(self, name: str) -> dict[str, float]:
        return {each.labels["peer"]: each.value for each in self.gauges if each.name == name}


async def check_server(settings: ServerSettings, tls: Tls | None) -> list[Finding]:
    """Asks the server itself, which asks its peers. If it is not running, only their ports can be tried."""
    host, port = settings.http
    url = Address(_WILDCARDS.get(host, host), port).url_with(tls=settings.has_tls)
    try:
        async with _session(tls.to_peer if tls else None) as http:
            report = await _ask(http, url)
    except _NoAnswer as error:
        remedy = "Start it, and run this again to check its clock and its feature level."
        peers = [each for each in settings.join or settings.peers if each != settings.raft]
        ports = await asyncio.gather(*map(_try_port, peers))
        return [Finding(_REACH, "warning", f"This server does not answer: {error}", remedy), *ports]
    found = [_leader(report), *_peers(report)]
    offsets = report.by_peer("corral_peer_clock_offset_seconds")
    offsets.pop(str(settings.raft), None)
    return [*found, _clock(offsets), _level(report, is_server=True), *_snapshots(report)]


async def check_node(settings: ClientSettings, tls: Tls | None) -> list[Finding]:
    reports, silent = [], []
    async with _session(tls.to_server if tls else None) as http:
        asking = (_ask(http, url) for url in settings.servers)
        for answer in await asyncio.gather(*asking, return_exceptions=True):
            if isinstance(answer, _Report):
                reports.append(answer)
            elif isinstance(answer, _NoAnswer):
                silent.append(str(answer))
            else:
                raise answer
        remedy = "Check that the server runs, that `servers` has its HTTP address, and the firewall between."
        found = [Finding(_REACH, "warning" if reports else "failed", each, remedy) for each in silent]
        if not reports:
            return found
        found += [*map(_leader, reports), await _admission(http, settings, reports)]
    clock = _clock({each.url: each.ahead_s for each in reports})
    return [*found, clock, _level(reports[0], is_server=False)]


def _session(context: SSLContext | None) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(ssl=context or True)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=PATIENCE_S))


async def _ask(http: aiohttp.ClientSession, url: str) -> _Report:
    """Raises _NoAnswer."""
    try:
        async with http.get(f"{url}/v1/metrics", raise_for_status=True, allow_redirects=False) as reply:
            gauges = msgspec.json.decode(await reply.read(), type=_Metrics).gauges
        began = time.time()
        async with http.get(f"{url}/v1/status/leader", raise_for_status=True, allow_redirects=False) as reply:
            leader = msgspec.json.decode(await reply.read(), type=str)
            # The header drops the fraction of its second.
            ahead_s = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp() + 0.5
            ahead_s -= (began + time.time()) / 2
        # The answer names the cluster whichever the request names, and even if it refuses for that.
        naming = {CLUSTER_HEADER: NO_CLUSTER}
        async with http.get(f"{url}/v1/status/leader", headers=naming, allow_redirects=False) as reply:
            return _Report(url, leader, ahead_s, reply.headers.get(CLUSTER_HEADER, ""), gauges)
    except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
        raise _NoAnswer(f"{url}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    if refusal := tls_cause(error):
        return explain(refusal)
    if isinstance(error, TimeoutError):
        return f"no answer in {PATIENCE_S:g} s"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"it answers HTTP {error.status}"
    if isinstance(error, OSError):
        return describe(error)
    return (
        str(error)
        if isinstance(error, aiohttp.ClientError | AgentError)
        else "its answer is not a corral server's"
    )


async def _try_port(peer: Address) -> Finding:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(*peer), PATIENCE_S)
    except OSError as error:
        remedy = "Start that server, and open its Raft port to this machine."
        return Finding(_REACH, "warning", f"The server at {peer}: {_cause(error)}", remedy)
    writer.close()
    return Finding(_REACH, "ok", f"The port of the server at {peer} is open")


def _leader(report: _Report) -> Finding:
    if report.leader:
        return Finding(_REACH, "ok", f"{report.url} answers, and its leader is {report.leader}")
    remedy = "Most servers must run, reach each other's Raft ports, and have the same cluster key."
    return Finding(_REACH, "failed", f"{report.url} answers, but knows of no leader", remedy)


def _peers(report: _Report) -> Iterator[Finding]:
    answering = report.by_peer("corral_peer_feature_level")
    for peer, is_healthy in report.by_peer("corral_peer_healthy").items():
        if peer not in answering:
            remedy = (
                "Start it, or open its Raft port. If it is gone for good: corral operator raft remove-peer"
            )
            yield Finding(_REACH, "warning", f"The server at {peer} does not answer", f"{remedy} {peer}")
        elif report.leader and not is_healthy:
            remedy = "Let it catch up, and read its log if it does not."
            yield Finding(_REACH, "warning", f"The server at {peer} is behind, or does not vote", remedy)


async def _admission(
    http: aiohttp.ClientSession, settings: ClientSettings, reports: list[_Report]
) -> Finding:
    """Finds out whether the servers would take the node, by a rehearsal of its registration."""
    check, headers = "membership", {REHEARSAL_HEADER: "true", JOIN_KEY_HEADER: settings.join_key or ""}
    introduction = claimed_introduction(settings.join_key or "")
    try:
        own = stored_cluster_id(settings.data_dir)
        async with http.put(f"{reports[0].url}/v1/nodes", headers=headers, allow_redirects=False) as reply:
            status = reply.status
        is_new = introduction is not None and await _is_new(http, settings, reports[0].url)
    except (aiohttp.ClientError, OSError, AgentError) as error:
        return Finding(
            check, "warning", f"It cannot be checked: {_cause(error)}", "Run this as the agent's user."
        )
    if others := [each.url for each in reports if own and each.cluster_id != own]:
        remedy = "Correct `servers`. To move the node to that cluster, run `corral node join`."
        return Finding(check, "failed", f"{others[0]} is not of this node's cluster", remedy)
    if introduction and status in (204, 403):
        objection = introduction.objection_to(
            settings.name, settings.node_pool, time.time_ns(), is_new=is_new
        )
        if objection := (NOT_OF_THIS_KEY if status == 403 else objection):
            return Finding(check, "failed", f"The servers would refuse this node: {objection}", f"{REMEDY}.")
    if status == 403:
        remedy = "Set CORRAL_JOIN_KEY to the servers' join key."
        return Finding(check, "failed", "The servers refuse this node's join key", remedy)
    if status != 204:
        detail = f"The servers answer a registration with HTTP {status}"
        return Finding(check, "warning", detail, f"Read the log of the server at {reports[0].url}.")
    return Finding(check, "ok", "The servers would take this node")


async def _is_new(http: aiohttp.ClientSession, settings: ClientSettings, url: str) -> bool:
    """Whether the servers lack the node: it never joined, was refused, or was dropped."""
    if (identity := stored_identity(settings.data_dir)) is None:
        return True
    headers = {TOKEN_HEADER: identity.secret_id}
    async with http.get(url + own_work_path(identity.id), headers=headers, allow_redirects=False) as reply:
        return reply.status in UNKNOWN_NODE


def _clock(ahead_s: Mapping[str, float]) -> Finding:
    if not ahead_s:
        return Finding("clock", "skipped", "No other server answers, to compare with")
    other, offset_s = max(ahead_s.items(), key=lambda each: abs(each[1]))
    if abs(offset_s) < SKEWED_S:
        return Finding("clock", "ok", f"Within {SKEWED_S:g} s of each server that answers")
    detail = f"This machine is {abs(offset_s):.0f} s {'behind' if offset_s > 0 else 'ahead of'} {other}"
    remedy = "Run chrony or systemd-timesyncd on both machines, with the same time servers."
    return Finding("clock", "failed" if abs(offset_s) >= BADLY_SKEWED_S else "warning", detail, remedy)


def _level(report: _Report, *, is_server: bool) -> Finding:
    level = int(report.value("corral_feature_level") or FIRST_LEVEL)
    detail = f"The cluster is at level {level}, and this corral knows level {FEATURE_LEVEL}"
    if level > FEATURE_LEVEL:
        return Finding(
            _LEVEL, "failed" if is_server else "warning", detail, "Upgrade corral on this machine."
        )
    if level < FEATURE_LEVEL:
        levels = report.by_peer("corral_peer_feature_level")
        older = ", ".join(peer for peer, known in levels.items() if known < FEATURE_LEVEL)
        return Finding(_LEVEL, "warning", detail, f"Upgrade and restart {older or 'every server'}.")
    return Finding(_LEVEL, "ok", detail)


def _snapshots(report: _Report) -> Iterator[Finding]:
    if interval_s := report.value("corral_snapshot_interval_seconds"):
        last_s = report.value("corral_snapshot_last_success_timestamp_seconds")
        age_s = time.time() - (last_s or 0)
        detail = f"The newest is {age_s / 60:.0f} minutes old" if last_s else "None has been saved"
        if age_s > 2 * interval_s:
            yield Finding("snapshots", "warning", detail, "The server's log says why they fail.")
        else:
            yield Finding("snapshots", "ok", detail)
