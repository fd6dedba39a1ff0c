"""`corral namespace ...`"""

import json
from collections.abc import Callable
from typing import Any

import click

from corral.cli.commands.catalog import catalog
from corral.cli.commands.run.flags import time_s
from corral.cli.show.tables import Json
from corral.config import values
from corral.config.wording import duration_text

_RESOURCES = {"cpu": "CPU", "memory": "MemoryMB", "memorymb": "MemoryMB", "gpus": "GPUs"}
_NONE = "none"


def _amounts(text: str) -> dict[str, float]:
    found = {}
    for name, amount in values.pairs(text).items() if text != _NONE else ():
        if name.lower() not in _RESOURCES:
            raise ValueError(f'"{name}" is not one of cpu (in MHz), memory (in MB) and gpus')
        found[_RESOURCES[name.lower()]] = _number(amount)
    return found


def _number(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ValueError(f'"{text}" is not a number such as 8 or 0.5')
    return float(text) if "." in text else int(text)


def _weight(text: str) -> float:
    if not (weight := _number(text)):
        raise ValueError("a weight is more than 0. To hold a team back altogether, give it --limit cpu=0")
    return weight


def _nanoseconds(text: str) -> int:
    return 0 if text == _NONE else round(time_s(text) * 1e9)


_OPTIONS = [
    click.Option([flag], type=reader, metavar=metavar, help=meaning)
    for flag, reader, metavar, meaning in (
        ("--weight", _weight, "N", "Its part of a busy cluster, beside the others' weights. Default: 1."),
        ("--guarantee", _amounts, "AMOUNTS", "What it can always get: cpu=MHZ,memory=MB,gpus=N, or none."),
        ("--limit", _amounts, "AMOUNTS", "The most that it may hold at once, written likewise."),
        ("--default-time", _nanoseconds, "TIME", "The time limit of batch work that has none, or none."),
        ("--max-time", _nanoseconds, "TIME", "The longest time limit that batch work may have, or none."),
    )
]
_PLACES = {
    "weight": ("Share", "Weight"),
    "guarantee": ("Share", "Guaranteed"),
    "limit": ("Share", "Limit"),
    "default_time": ("TimeLimit", "Default"),
    "max_time": ("TimeLimit", "Max"),
}


def _amend(record: dict[str, Any], **given: object) -> None:
    for option, (block, key) in _PLACES.items():
        if given[option] is not None:
            record[block] = (record.get(block) or {}) | {key: given[option]}


def _shown(option: str, spell: Callable[[Any], object]) -> Callable[[Json], object]:
    block, key = _PLACES[option]
    return lambda record: spell(value) if (value := (record.get(block) or {}).get(key)) else None


def _spell_amounts(amounts: Json) -> list[str]:
    return [f"{name}={amount}" for name, amount in amounts.items()]


def _as_json(block: object) -> str | None:
    return None if block is None else json.dumps(block)


namespace = catalog(
    "namespace",
    summary="Keep teams' jobs and variables apart.",
    noun="namespace",
    every="/v1/namespaces",
    one="/v1/namespace",
    show="status",
    options=_OPTIONS,
    amend=_amend,
    details={
        "Weight": _shown("weight", str),
        "Guarantee": _shown("guarantee", _spell_amounts),
        "Limit": _shown("limit", _spell_amounts),
        "Default time": _shown("default_time", duration_text),
        "Max time": _shown("max_time", duration_text),
        "Capabilities": lambda each: _as_json(each.get("Capabilities")),
        "Node pools": lambda each: _as_json(each.get("NodePoolConfiguration")),
    },
)
