"""Reads a job file into the body of a registration. The server judges what it says."""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import click

from corral.config.text_file import decode_text, read_text

_HCL_JOB = re.compile(r'^\s*job\s+("[^"]*"|[\w-]+)\s*\{', re.MULTILINE)


def read_job_file(name: str) -> dict[str, Any]:
    """`{"Job": ...}`, whether or not the file has that wrapper. `-` is standard input."""
    try:
        return _parse(decode_text(sys.stdin.buffer.read()) if name == "-" else read_text(Path(name)))
    except ValueError as error:
        raise click.ClickException(f"{name}: {error}") from None


def _parse(text: str) -> dict[str, Any]:
    if not text.strip():
        raise ValueError("it is empty")
    try:
        document = json.loads(text, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        if _HCL_JOB.search(text):
            raise ValueError(
                "this is HCL, and corral reads JSON job files. Submit it with Nomad's own "
                "`nomad job run FILE`, or convert it with `nomad job run -output FILE`"
            ) from None
        raise ValueError(
            f"line {error.lineno}, column {error.colno}: not valid JSON: {_cause(error)}"
        ) from None
    if not isinstance(document, dict):
        raise ValueError('expected one JSON object: a job, or {"Job": ...}')
    # The API matches keys in any letter case.
    return document if any(key.lower() == "job" for key in document) else {"Job": document}


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "it has no comments"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "a trailing comma comes before this bracket"
    found = rest.partition("\n")[0][:20]
    return f"{error.msg}, found {found!r}" if found else error.msg


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'"{key}" is given twice in one object, and one of them would be lost')
        found[key] = value
    return found


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} is not a number that JSON can hold")
    return value
