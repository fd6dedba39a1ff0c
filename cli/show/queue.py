"""The small things in the queue's cells."""

from collections.abc import Mapping, Sequence

from corral.cli.show.tables import Json, ago, count

_UNITS = {"CPU": "MHz", "MemoryMB": "MB", "GPUs": "GPU"}


def amounts(by_resource: Mapping[str, float], *, with_zeros: bool = False) -> str:
    return ", ".join(f"{n:,} {_UNITS[name]}" for name, n in by_resource.items() if n or with_zeros)


def span(nanoseconds: float) -> str:
    minutes, seconds = divmod(round(nanoseconds / 1e9), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if nanoseconds else ""


def estimated_start(entry: Json) -> str:
    when = ago(entry["EstimatedStart"]) if entry["EstimatedStart"] else ""
    return when if entry["IsStartFirm"] or not when else f"perhaps {when}"


def describe_holders(holders: Sequence[Json]) -> str:
    return ", ".join(
        f"{count(each['Allocations'], 'allocation')} of "
        + (f'"{each["JobID"]}" in {each["Namespace"]}' if each["JobID"] else "other namespaces")
        for each in holders
    )
