"""Writes the job of one call. It carries the runner and cloudpickle too, so a node needs only Python."""

import base64
import inspect
import io
import os
import sys
import zipfile
from copy import deepcopy
from functools import cache
from typing import Any

import cloudpickle

from corral.sdk.executor import runner
from corral.sdk.one_off.job import Request, job_of
from corral.sdk.one_off.site import Site

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

# Pickled code is bytecode, which crashes another version. Any Python can read this far and say so.
_START = f"""\
import base64, os, runpy, sys
version = "%d.%d" % sys.version_info[:2]
if version != "{_VERSION}":
    sys.exit("corral: %s is Python %s, and the call needs {_VERSION}" % (sys.executable, version))
path = os.path.join(os.environ["NOMAD_TASK_DIR"], "call")
with open(path, "rb") as text, open(path + ".zip", "wb") as archive:
    base64.decode(text, archive)
sys.path += sys.argv[1:]
del sys.argv[1:]
runpy.run_path(path + ".zip", run_name="__main__")
"""
_OWN_OR_THE_NODES = f'[ -x "$0" ] && exec "$0" "$@"; exec python{_VERSION} "$@"'


def command(python: str, *, has_image: bool) -> list[str]:
    """Returns what the task runs. By default it has the caller's Python and modules, if the node does."""
    start = ["-u", "-c", _START]
    if python or has_image:
        return [python or "python3", *start]
    return ["/bin/sh", "-c", _OWN_OR_THE_NODES, sys.executable, *start, *map(os.path.abspath, sys.path)]


class JobWriter:
    """Writes the jobs of one executor, whose ids all start with `prefix`."""

    def __init__(self, request: Request, site: Site) -> None:
        self._job = job_of(request, site)
        self.prefix = f"{self._job['ID']}-"

    def job(self, job_id: str, packed_call: bytes) -> dict[str, Any]:
        archive = io.BytesIO(_library())
        with zipfile.ZipFile(archive, "a") as files:
            files.writestr(runner.CALL_FILE, packed_call)
        job = deepcopy(self._job)
        job["ID"] = job_id
        [group] = job["TaskGroups"]
        group["Disconnect"] = {"Replace": False}  # a call whose node is lost fails, and does not run twice
        text = base64.encodebytes(archive.getvalue()).decode()
        group["Tasks"][0]["Templates"] = [{"DestPath": "local/call", "EmbeddedTmpl": text, "Once": True}]
        return job


@cache
def _library() -> bytes:
    """Returns a zip archive that Python can run. A pickle needs the release of cloudpickle that wrote it."""
    modules = {
        "__main__.py": runner,
        "cloudpickle/__init__.py": cloudpickle,
        "cloudpickle/cloudpickle.py": cloudpickle.cloudpickle,
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for name, module in modules.items():
            files.writestr(name, inspect.getsource(module))
    return archive.getvalue()
