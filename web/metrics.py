"""The answer of `/v1/metrics` on servers and on nodes: Prometheus's text, or Nomad's JSON."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec
from aiohttp import web

from corral.config.wording import quoted
from corral.fsm.records.base import SECOND
from corral.jobspec.findings import invalid
from corral.web.call import BaseCall
from corral.web.replies import JSON

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
SERIES_PER_TURN = 1000

Labels = Mapping[str, str]
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_JSON_LISTS = {"gauge": "Gauges", "counter": "Counters", "summary": "Samples", "histogram": "Samples"}


class Metric(NamedTuple):
    """A name as Nomad's JSON spells it, what it measures, and its type. Prometheus gets `_` for each `.`."""

    name: str
    meaning: str
    kind: Literal["gauge", "counter", "summary", "histogram"] = "gauge"
    suffix: str = ""  # which only Prometheus gets


class Distribution(NamedTuple):
    """The value of a summary, with its quantiles, or of a histogram, with its buckets."""

    observations: int
    total: float
    points: Mapping[str, float]


WITHHELD = Metric("corral_metrics_withheld", "1 if this answer lacks series that the token may not see")
LEFT_OUT = Metric("corral_metrics_left_out", "How many of this kind have no series, because of a cap")

_Series = tuple[Labels, float | Distribution]


class Scrape:
    """Gathers the series of one answer."""

    def __init__(self, call: BaseCall, host: str) -> None:
        """Raises Refused for an unknown format. `host` is a label of each of Nomad's metrics."""
        self._format = call.text("format") or "json"
        if self._format not in ("json", "prometheus"):
            raise invalid(f"Invalid format: {quoted(self._format)} is neither json nor prometheus")
        self._host = {"host": host}
        self._series: dict[Metric, list[_Series]] = {}
        self._work = 0

    def add(
        self, metric: Metric, value: float | Distribution, labels: Mapping[str, str] = {}, /, **more: str
    ) -> None:
        self._series.setdefault(metric, []).append(({**labels, **more} if more else labels, value))
        self._work += 1

    async def pause(self, work: int = 1) -> None:
        """Lets the loop do other things, if enough has been done since it last did."""
        self._work += work
        if self._work >= SERIES_PER_TURN:
            self._work = 0
            await asyncio.sleep(0)

    async def reply(self, now_ns: int) -> web.Response:
        if self._format == "prometheus":
            return web.Response(body=await self._as_text(), headers={"Content-Type": PROMETHEUS_TEXT})
        return web.Response(body=await self._as_json(now_ns), content_type=JSON)

    def _common_labels(self, metric: Metric) -> Labels:
        return self._host if metric.name.startswith("nomad.") else {}

    async def _as_text(self) -> bytes:
        # prometheus_client would hold the loop throughout, and add `_total` to the names of Nomad's counters.
        lines = []
        spelt: dict[int, str] = {}  # by the identity of labels, which a job's or a task's series share
        for metric, series in self._series.items():
            name, common = metric.name.replace(".", "_") + metric.suffix, _pairs(self._common_labels(metric))
            lines.append(f"# HELP {name} {metric.meaning}\n# TYPE {name} {metric.kind}\n")
            for labels, value in series:
                if (own := spelt.get(id(labels))) is None:
                    own = spelt[id(labels)] = _pairs(labels)
                lines += _lines(metric, name, (common, own), value)
                await self.pause()
        return "".join(lines).encode(errors="replace")

    async def _as_json(self, now_ns: int) -> bytes:
        rows: dict[str, list[msgspec.Raw]] = {name: [] for name in (*_JSON_LISTS.values(), "Points")}
        for metric, series in self._series.items():
            common = self._common_labels(metric)
            for labels, value in series:
                row = {"Name": metric.name, "Labels": {**common, **labels}, **_fields(metric, value)}
                rows[_JSON_LISTS[metric.kind]].append(msgspec.Raw(msgspec.json.encode(row)))
                await self.pause()
        now = datetime.fromtimestamp(now_ns // SECOND, UTC)
        return msgspec.json.encode({"Timestamp": f"{now:%Y-%m-%d %H:%M:%S} +0000 UTC", **rows})


def _pairs(labels: Labels) -> str:
    return ",".join([f'{name}="{text.translate(_ESCAPES)}"' for name, text in labels.items()])


def _lines(metric: Metric, name: str, pairs: Sequence[str], value: float | Distribution) -> list[str]:
    if not isinstance(value, Distribution):
        return [_line(name, pairs, value)]
    points, label = (f"{name}_bucket", "le") if metric.kind == "histogram" else (name, "quantile")
    return [
        *(_line(points, (*pairs, f'{label}="{at}"'), each) for at, each in value.points.items()),
        _line(f"{name}_sum", pairs, value.total),
        _line(f"{name}_count", pairs, value.observations),
    ]


def _line(name: str, pairs: Sequence[str], value: float) -> str:
    labels, number = ",".join(filter(None, pairs)), "NaN" if math.isnan(value) else float(value)
    return f"{name}{{{labels}}} {number}\n" if labels else f"{name} {number}\n"


def _fields(metric: Metric, value: float | Distribution) -> dict[str, Any]:
    if isinstance(value, Distribution):
        count, total, _ = value
        return {"Count": count, "Sum": total, "Mean": total / count if count else 0}
    return {"Value": float(value)} if metric.kind == "gauge" else {"Count": int(value), "Sum": float(value)}
