"""Writes the job that runs one command."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from corral.sdk.one_off.site import Site

TASK = "run"  # and its group
CANNOT_RUN = 125  # the exit status when the command has none of its own, as with `env` and `docker run`
MARKERS = {"%a": "$NOMAD_ALLOC_INDEX", "%j": "$NOMAD_JOB_ID", "%A": "$NOMAD_JOB_ID", "%%": "%"}

_CPU_MHZ = 1000
_DOLLAR = "dollar"  # a key of the job's meta, by which `${` gets past the node's interpolation


class Request(NamedTuple):
    """What the user asked for. None and "" stand for the default."""

    argv: Sequence[str]
    name: str
    cores: int | None
    memory_mb: int
    gpus: float | None
    time_s: float | None
    image: str
    env: Mapping[str, str]
    directory: str
    user: str
    pool: str
    priority: int
    warning: tuple[str, float | None] | None = None
    array: tuple[int, int | None] | None = None  # how many, and how many at once
    nodes: int | None = None
    retries: int = 0
    after: Sequence[tuple[str, str]] = ()
    needs_directory: bool = False
    input: str = ""
    output: str = ""
    error: str = ""

    @property
    def files(self) -> list[str]:
        return [each for each in (self.input, self.output, self.error) if each]


def job_of(request: Request, site: Site) -> dict[str, Any]:
    name = request.name or os.path.basename(request.argv[0])
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:40] or TASK
    job = {
        "ID": f"{stem}-{os.urandom(4).hex()}",
        "Type": "batch",
        "Priority": request.priority,
        "NodePool": request.pool,
        "UnixUser": request.user,
        "Meta": {_DOLLAR: "$"},
        "Gang": request.nodes is not None,
        "After": [{"Job": job_id, "Outcome": outcome} for job_id, outcome in request.after],
        "TaskGroups": [_group(request, site)],
    }
    return {key: value for key, value in job.items() if value}


def _group(request: Request, site: Site) -> dict[str, Any]:
    count, at_once = request.array or (request.nodes or 1, None)
    signal, lead_s = request.warning or ("", None)
    group = {
        "Name": TASK,
        "Count": count,
        "Parallelism": at_once,
        "MaxRunDuration": request.time_s and round(request.time_s * 1e9),
        "WarnSignal": signal,
        "WarnBefore": lead_s and round(lead_s * 1e9),
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": request.retries, "Unlimited": False, "Interval": 2**62},
        "Constraints": request.nodes and [{"Operand": "distinct_hosts", "RTarget": "true"}],
        "Tasks": [task := _task(request, site)],
    }
    if volume := site.volume:
        group["Volumes"] = {"work": {"Type": "host", "Source": volume.name, "ReadOnly": volume.read_only}}
        task["VolumeMounts"] = [{"Volume": "work", "Destination": volume.path}]
    return {key: value for key, value in group.items() if value}


def _task(request: Request, site: Site) -> dict[str, Any]:
    resources: dict[str, Any] = {"MemoryMB": request.memory_mb}
    resources |= {"Cores": request.cores} if request.cores else {"CPU": _CPU_MHZ}
    if gpus := request.gpus:
        resources["Devices"] = [{"Name": "gpu", **({"Fraction": gpus} if gpus < 1 else {"Count": int(gpus)})}]
    return {
        "Name": TASK,
        "Driver": site.driver,
        "Config": _config(request, site),
        "Env": {name: _literal(value) for name, value in request.env.items()},
        "Resources": resources,
    }


def _config(request: Request, site: Site) -> dict[str, Any]:
    argv = request.argv
    if not request.image or request.files:  # an image need not have a shell otherwise
        argv = ["/bin/sh", "-c", _script(request, site), "corral", *argv]
    command, *args = map(_literal, argv)
    config = {"command": command, "args": args}
    if request.image:
        config["image"] = request.image
        if site.volume or request.needs_directory:
            config["working_dir" if site.driver == "podman" else "work_dir"] = _literal(request.directory)
        if request.nodes:
            config["network_mode"] = "host"  # ranks connect to each other on any port
    return config


def _script(request: Request, site: Site) -> str:
    """Returns the shell's steps: to the directory, into the files, and then to become the command."""
    steps, directory = [], shlex.quote(request.directory)
    if not request.image and (site.may_see_directory or request.needs_directory):
        say = f"printf 'corral: %s is not on this node, or is closed to this user, so %s\\n' {directory}"
        if request.needs_directory or has_relative_file(request):
            otherwise = f"{{ {say} 'the command is not run' >&2; exit {CANNOT_RUN}; }}"
        else:
            otherwise = f'{say} "the command runs in $PWD" >&2'
        steps.append(f"cd {directory} 2>/dev/null || {otherwise}")
    if request.input:
        steps.append(f"command exec <{_file(request.input)} || exit {CANNOT_RUN}")
    # A later attempt adds to the files, so that what the first one said is not lost.
    operator = ">>" if request.retries else ">"
    if request.output:
        steps.append(f"command exec {operator}{_file(request.output)} || exit {CANNOT_RUN}")
    if request.error and request.error != request.output:
        steps.append(f"command exec 2{operator}{_file(request.error)} || exit {CANNOT_RUN}")
    elif request.output:
        steps.append("exec 2>&1")
    return "\n".join([*steps, 'exec "$@"'])


def has_relative_file(request: Request) -> bool:
    return not all(map(os.path.isabs, request.files))


def _file(pattern: str) -> str:
    parts = filter(None, re.split(f"({'|'.join(MARKERS)})", pattern))
    return "".join(f'"{MARKERS[part]}"' if part in MARKERS else shlex.quote(part) for part in parts)


def _literal(text: str) -> str:
    return text.replace("${", f"${{NOMAD_META_{_DOLLAR}}}{{")
