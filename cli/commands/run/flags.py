"""Reads the values of the flags of `corral run`, also as Slurm's users write them. Each raises ValueError."""

import math
import os
import re

from corral.config import values
from corral.sdk.one_off.job import MARKERS

_MB_PER = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}


def memory_mb(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)(?:([KMGT])(?:I?B)?)?", text.upper())):
        raise ValueError(f'"{text}" is not a size such as 512M or 4G')
    return math.ceil(float(found[1]) * _MB_PER[found[2] or ""])


def gpus(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}|0?\.[0-9]{1,3}", text):
        raise ValueError(f'"{text}" is neither a whole number nor a fraction of one GPU, such as 0.5')
    return float(text)


def time_s(text: str) -> float:
    """Reads `1h30m`, or `[DAYS-]HOURS:MINUTES:SECONDS`. Slurm's shorter forms are too easy to misread."""
    if found := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])", text):
        days, hours, minutes, seconds = (int(each or 0) for each in found.groups())
        text = f"{days * 24 + hours}h{minutes}m{seconds}s"
    return values.duration_s(text)


def warning(text: str) -> tuple[str, float | None]:
    name, _, lead = text.partition("@")
    return f"SIG{name.upper().removeprefix('SIG')}", values.duration_s(
        f"{lead}s" if lead.isdecimal() else lead
    ) if lead else None


def array(text: str) -> tuple[int, int | None]:
    found = re.fullmatch(r"(?:0-([0-9]{1,9})|([1-9][0-9]{0,8}))(?:%([1-9][0-9]{0,8}))?", text)
    if not found:
        raise ValueError(f'"{text}" is not a count such as 100, 0-99 or 100%8. Indexes start at 0')
    return int(found[2] or int(found[1]) + 1), int(found[3]) if found[3] else None


def file_name(text: str) -> str:
    """Refuses Slurm's other patterns: taken as they stand, they would have jobs write over each other."""
    for marker in re.findall("%%|%[0-9]*[A-Za-z]", text):
        if marker not in MARKERS:
            raise ValueError(f"{marker} is not known. Use %j for the job, %a for the index, and %% for a %")
    return text


def variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise ValueError(f"{name} is not set here; write {name}=VALUE")
    return name, value if has_value else os.environ[name]
