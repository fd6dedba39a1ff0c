"""Checks the disks: that they can be written, have room, and sync fast enough."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from corral.cli.doctor.findings import Finding
from corral.cli.terminal import describe
from corral.config.settings import ServerSettings, Settings

_GIB = 2**30
LOW_SHARE, LOW_BYTES, FULL_BYTES = 0.1, 10 * _GIB, _GIB // 4  # low is under both of the first two
SYNCS, SYNCS_FOR_S, SLOW_SYNC_S = 20, 2.0, 0.025


def check_data_dir(settings: Settings) -> Iterator[Finding]:
    folder = _nearest(settings.data_dir)
    try:
        sync_s = _time_syncs(folder)
    except OSError as error:
        yield _unwritable("data directory", "data_dir", folder, error)
        return
    yield _space("disk space", folder)
    detail = f"A write to {folder} takes {1000 * sync_s:.1f} ms to sync"
    if sync_s > SLOW_SYNC_S:
        remedy = "Put data_dir on a local SSD that nothing else keeps busy: every change waits for a sync."
        yield Finding("disk sync", "warning", detail, remedy)
    else:
        yield Finding("disk sync", "ok", detail)


def check_snapshot_dir(settings: ServerSettings) -> Iterator[Finding]:
    if settings.snapshot_dir is None:
        remedy = "Set snapshot_dir, unless something else backs the cluster up."
        yield Finding("snapshot directory", "skipped", "This server saves no snapshots", remedy)
        return
    folder = _nearest(settings.snapshot_dir)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        yield _unwritable("snapshot directory", "snapshot_dir", folder, error)
    else:
        yield _space("snapshot directory", folder)


def _nearest(path: Path) -> Path:
    """Returns the directory, or the one in which it would be made."""
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


def _time_syncs(folder: Path) -> float:
    """Returns the median. The file has no name, so nothing is left."""
    times: list[float] = []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        while len(times) < SYNCS and sum(times) < SYNCS_FOR_S:
            began = time.monotonic()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.monotonic() - began)
    return statistics.median(times)


def _unwritable(check: str, setting: str, folder: Path, error: OSError) -> Finding:
    cause = describe(OSError(error.errno, error.strerror))
    remedy = f"Make {setting} a directory that this user may write to, on a disk with room."
    return Finding(check, "failed", f"Cannot write to {folder}: {cause}", remedy)


def _space(check: str, folder: Path) -> Finding:
    total, _, free = shutil.disk_usage(folder)
    detail = f"{free / _GIB:.1f} of {total / _GIB:.1f} GiB are free at {folder}"
    if free >= max(FULL_BYTES, min(LOW_SHARE * total, LOW_BYTES)):
        return Finding(check, "ok", detail)
    remedy = "Free some room, or move it to a larger disk."
    return Finding(check, "failed" if free < FULL_BYTES else "warning", detail, remedy)
