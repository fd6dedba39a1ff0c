"""The small things in the queue's cells."""

import time
from collections.abc import Mapping, Sequence

from corral.cli.show.tables import Json, ago, count

_UNITS = {"CPU": "MHz", "MemoryMB": "MB", "GPUs": "GPU"}


def amounts(by_resource: Mapping[str, float], *, with_zeros: bool = False) -> str:
    return ", ".join(f"{n:,.15g} {_UNITS[name]}" for name, n in by_resource.items() if n or with_zeros)


def span(nanoseconds: float) -> str:
    minutes, seconds = divmod(round(nanoseconds / 1e9), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if nanoseconds else ""


def estimated_start(entry: Json) -> str:
    if not (start_ns := entry["EstimatedStart"]):
        return ""
    when = ago(start_ns) if start_ns > time.time_ns() else "now"
    return when if entry["IsStartFirm"] else f"perhaps {when}"


def describe_holders(holders: Sequence[Json]) -> str:
    return ", ".join(
        f"{count(each['Allocations'], 'allocation')} of "
        + (f'"{each["JobID"]}" in {each["Namespace"]}' if each["JobID"] else "other namespaces")
        for each in holders
    )
