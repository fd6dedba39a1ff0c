"""Asks NVIDIA's driver and its nvidia-smi about this machine's GPUs."""

import logging
import re
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

log = logging.getLogger(__name__)

DRIVER_GPUS = Path("/proc/driver/nvidia/gpus")

_PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_IDS = ("index", "uuid", "pci.bus_id")


class _Figure(NamedTuple):
    name: str
    field: str
    out_of: str
    unit: str
    description: str


_SUMMARY = _Figure("Memory state", "memory.used", "memory.total", "MiB", "Memory in use, of all there is")
_FIGURES = (
    _SUMMARY,
    _Figure("GPU utilization", "utilization.gpu", "", "%", "Share of the time that a kernel ran"),
    _Figure("Memory utilization", "utilization.memory", "", "%", "Share of the time that memory was busy"),
    _Figure("Temperature", "temperature.gpu", "", "C", "Temperature of the chip"),
    _Figure("Power usage", "power.draw", "power.limit", "W", "Power drawn, of the most allowed"),
)
_FIELDS = (*_IDS, *(field for figure in _FIGURES for field in (figure.field, figure.out_of) if field))


def pci_address(text: str) -> str | None:
    """In one spelling, which sorts in bus order: sysfs and nvidia-smi differ in case and in zeros."""
    match = _PCI_ADDRESS.fullmatch(text.lower())
    return f"{match[1]:0>8}:{match[2]}" if match else None


def read_uuids() -> dict[str, str]:
    """Of every GPU that the driver has, by PCI address. It is "" for one that has not told its own."""
    uuids = {}
    for folder in DRIVER_GPUS.glob("*"):
        if address := pci_address(folder.name):
            try:
                text = (folder / "information").read_text(errors="replace")
            except OSError:
                text = ""
            match = re.search(r"^GPU UUID:\s*(GPU-[0-9a-f-]+)\s*$", text, re.MULTILINE)
            uuids[address] = match[1] if match else ""
    return uuids


def query(timeout_s: float) -> dict[str, dict[str, Any]]:
    """Each GPU's figures in Nomad's shape, under its index, its UUID and its PCI address. It blocks."""
    if (tool := shutil.which("nvidia-smi")) is None:
        return {}
    command = [tool, f"--query-gpu={','.join(_FIELDS)}", "--format=csv,noheader,nounits"]
    try:
        # Its exit code is ignored: with one broken GPU it fails, and still reports on the others.
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s)
    except (OSError, subprocess.TimeoutExpired) as error:
        log.warning("no GPU statistics: %(error)s", {"error": error})
        return {}
    found: dict[str, dict[str, Any]] = {}
    for line in output.stdout.decode(errors="replace").splitlines():
        if len(cells := line.split(",")) == len(_FIELDS):
            row = dict(zip(_FIELDS, map(str.strip, cells), strict=True))
            found |= dict.fromkeys((pci_address(row[key]) or row[key] for key in _IDS), _instance_view(row))
    return found


def _instance_view(row: dict[str, str]) -> dict[str, Any]:
    values = {figure.name: _value_view(figure, row) for figure in _FIGURES}
    return {
        "Summary": values[_SUMMARY.name],
        "Stats": {"Attributes": values},
        "Timestamp": datetime.now(UTC).isoformat(),
    }


def _value_view(figure: _Figure, row: dict[str, str]) -> dict[str, Any]:
    value, out_of = _number(row[figure.field]), _number(row.get(figure.out_of, ""))
    if value is None:
        return {"StringVal": "N/A", "Desc": figure.description}
    view = {"IntNumeratorVal": value, "Unit": figure.unit, "Desc": figure.description}
    return view if out_of is None else view | {"IntDenominatorVal": out_of}


def _number(text: str) -> int | None:
    """None for "[N/A]", "[Not Supported]" and the like."""
    return round(float(text)) if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) else None
