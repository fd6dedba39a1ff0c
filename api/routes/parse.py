"""`/v1/jobs/parse`

Each file is read in a short-lived process. A thread would share the GIL with Raft for as long as the file
takes, could not be stopped, and would have the server's keys in reach.
"""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
from aiohttp import web

from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.fsm.commands import Refused
from corral.fsm.records.base import Record
from corral.jobspec.decoding import Decoder
from corral.jobspec.defaults import drop_blanks, with_defaults
from corral.jobspec.findings import invalid
from corral.jobspec.jobfile import worker
from corral.jobspec.submission import SubmittedJob
from corral.server.errors import Busy
from corral.web.replies import JSON

MAX_RUNNING = 2
MAX_REQUESTS = 32  # running or waiting
TIMEOUT_S = 30

# What Python needs to start.
_PASSED_ON = ("HOME", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")
_UNREGISTERED = {"Status": "", "StatusDescription": "", "Stable": False, "ModifyIndex": 0}

log = logging.getLogger(__name__)


class ParseRequest(Record, frozen=True):
    job_hcl: str = msgspec.field(default="", name="JobHCL")
    variables: str = ""
    canonicalize: bool = False


_REQUEST = Decoder(ParseRequest, ignored=("HCLv1",))
_JOB = Decoder(SubmittedJob, ignored=())
_threads = ThreadPoolExecutor(MAX_RUNNING, thread_name_prefix="parse")
_places = threading.Semaphore(MAX_REQUESTS)


@takes(ParseRequest)
async def parse_job(call: Call) -> web.Response:
    request = await call.body(_REQUEST.decode)
    if not request.job_hcl:
        raise invalid('Job spec is empty: the body is {"JobHCL": "..."}')
    if not _places.acquire(blocking=False):
        raise Busy(f"{MAX_REQUESTS} job files are already waiting to be parsed")
    work = _threads.submit(_parse, request)
    # A client that leaves does not free its place before the work has ended.
    work.add_done_callback(lambda _: _places.release())
    return web.Response(body=await asyncio.wrap_future(work), content_type=JSON)


def _parse(request: ParseRequest) -> bytes:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", worker.__name__],
            input=msgspec.json.encode([request.job_hcl, request.variables]),
            capture_output=True,
            env={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
            timeout=TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise invalid(f"Failed to parse job: it took longer than the limit of {TIMEOUT_S} s") from None
    except OSError as error:
        raise Busy(f"no process could be started to parse the job: {error.strerror}") from None
    if done.returncode == worker.REFUSED:
        raise invalid(f"Failed to parse job: {done.stdout.decode()}")
    if done.returncode in (-signal.SIGXCPU, -signal.SIGKILL):
        raise invalid(f"Failed to parse job: it was stopped at the limit of {worker.MAX_CPU_S} s of CPU")
    if done.returncode:
        log.error(
            "the job parser exited with %(status)d: %(error)s",
            {"status": done.returncode, "error": done.stderr.decode(errors="replace")},
        )
        raise Refused("internal", "Failed to parse job: the parser failed. The server's log has the cause")
    return _canonical(done.stdout) if request.canonicalize else done.stdout


def _canonical(job: bytes) -> bytes:
    folded = _JOB.fold(job)
    drop_blanks(folded)
    _JOB.convert(folded)
    pool = {"NodePool": folded.get("NodePool", "")}  # the default depends on the namespace that it is sent to
    return msgspec.json.encode(msgspec.to_builtins(with_defaults(folded)) | pool | _UNREGISTERED)
