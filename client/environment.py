"""What a task is told: its environment, and the values of `${...}` in its job."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from corral.client import confined
from corral.client.alloc_dir import HOST_FILE, AllocDir
from corral.client.assignment import Assignment
from corral.client.drivers.driver import ALLOC_MOUNT, LOCAL_MOUNT, SECRETS_MOUNT
from corral.client.errors import StartError
from corral.config.values import Address
from corral.fsm.batch import host_name
from corral.fsm.idset import format_idset
from corral.fsm.records.node import Node

RUN_ID = "CORRAL_RUN_ID"
MAX_FILLED_IN_CHARS = 2**21  # about as much as a program can be started with

# A list of what to withhold could never name every secret.
_INHERITED = ("HOME", "LANG", "LANGUAGE", "LC_*", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "SHELL", "TZ", "USER")
_NEVER_INHERITED = ("CORRAL_", "NOMAD_")
_DIRECTORIES = ("NOMAD_ALLOC_DIR", "NOMAD_TASK_DIR", "NOMAD_SECRETS_DIR")
_REFERENCE = re.compile(r"\$\{([^${}]+)\}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.]")


def inheritable(more: Iterable[str]) -> dict[str, str]:
    """The part of the agent's own environment that a task may see. `more` may hold patterns."""
    patterns = (*_INHERITED, *more)
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_NEVER_INHERITED) and any(fnmatchcase(name, each) for each in patterns)
    }


class Environment:
    def __init__(
        self,
        alloc: Assignment,
        task: str,
        *,
        node: Node,
        directory: AllocDir,
        base: Mapping[str, str],
        mounted: bool = False,
    ) -> None:
        """With `mounted`, the task sees its directories where a container has them."""
        self.root = directory.root
        self._task_dir = own = directory.task(task)
        self._properties = _node_properties(node, alloc.job.region)
        on_host = map(str, (directory.shared, own / "local", own / "secrets"))

        self.variables = {**base, **_nomad_variables(alloc, task, node)}
        self.variables |= zip(
            _DIRECTORIES, (ALLOC_MOUNT, LOCAL_MOUNT, SECRETS_MOUNT) if mounted else on_host, strict=True
        )
        if alloc.host_file:
            self.variables["CORRAL_HOSTNAME"] = host_name(alloc.job.id, alloc.task_group, alloc.index)
            self.variables["CORRAL_HOSTFILE"] = f"{self.variables['NOMAD_ALLOC_DIR']}/{HOST_FILE}"
        self.variables |= self.expand(_meta_variables(alloc, task))
        self.variables |= self.expand(dict(alloc.task(task).env))

    def look_up(self, name: str) -> str | None:
        return self._properties.get(name, self.variables.get(name.removeprefix("env.")))

    def expand(self, value: Any) -> Any:
        """Raises StartError, since a short job can name a long value very many times."""
        filled_in = 0

        def fill_in(reference: re.Match[str]) -> str:
            nonlocal filled_in
            if (found := self.look_up(reference[1])) is None:
                return reference[0]
            if (filled_in := filled_in + len(found)) > MAX_FILLED_IN_CHARS:
                raise StartError(
                    f"filling in {reference[0]} takes the task past {MAX_FILLED_IN_CHARS} characters"
                )
            return found

        def walk(inner: Any) -> Any:
            if isinstance(inner, str):
                return _REFERENCE.sub(fill_in, inner)
            if isinstance(inner, Mapping):
                return {key: walk(each) for key, each in inner.items()}
            return list(map(walk, inner)) if isinstance(inner, list | tuple) else inner

        return walk(value)

    def host_path(self, path: str) -> Path:
        """An absolute path means what it would in a container, whose root is the task's directory."""
        found = Path(self.expand(path))
        if found.is_absolute() and not found.is_relative_to(self.root):
            top = self.root if found.is_relative_to(ALLOC_MOUNT) else self._task_dir
            found = top.joinpath(*found.parts[1:])
        found = Path(os.path.normpath(self._task_dir / found))
        confined.resolve(self.root, found)
        return found


def _node_properties(node: Node, region: str) -> dict[str, str]:
    return {
        "node.unique.id": node.id,
        "node.unique.name": node.name,
        "node.datacenter": node.datacenter,
        "node.class": node.node_class,
        "node.pool": node.node_pool,
        "node.region": region,
        **{f"attr.{key}": value for key, value in node.attributes.items()},
        **{f"meta.{key}": value for key, value in node.meta.items()},
    }


def _nomad_variables(alloc: Assignment, task: str, node: Node) -> dict[str, str]:
    job, grant = alloc.job, alloc.grant(task)
    found: dict[str, object] = {
        "NOMAD_ALLOC_ID": alloc.id,
        "NOMAD_SHORT_ALLOC_ID": alloc.id[:8],
        "NOMAD_ALLOC_NAME": alloc.name,
        "NOMAD_ALLOC_INDEX": alloc.index,
        "NOMAD_TASK_NAME": task,
        "NOMAD_GROUP_NAME": alloc.task_group,
        "NOMAD_JOB_ID": job.id,
        "NOMAD_JOB_NAME": job.name,
        "NOMAD_JOB_PARENT_ID": job.parent_id,
        "NOMAD_NAMESPACE": job.namespace,
        "NOMAD_REGION": job.region,
        "NOMAD_DC": node.datacenter,
        "NOMAD_CPU_LIMIT": grant.cpu.cpu_shares,
        "NOMAD_CPU_CORES": format_idset(grant.cpu.reserved_cores),
        "NOMAD_MEMORY_LIMIT": grant.memory.memory_mb,
    }
    for port in alloc.allocated_resources.shared.ports:
        inside, address = port.to if port.to > 0 else port.value, Address(port.host_ip, port.value)
        facts = {
            "PORT": inside,
            "ALLOC_PORT": inside,
            "HOST_PORT": port.value,
            "IP": port.host_ip,
            "HOST_IP": port.host_ip,
            "ADDR": address,
            "HOST_ADDR": address,
        }
        found |= {f"NOMAD_{fact}_{_name(port.label)}": value for fact, value in facts.items()}
    return {name: str(value) for name, value in found.items() if value != ""}


def _meta_variables(alloc: Assignment, task: str) -> dict[str, str]:
    meta = {**alloc.job.meta, **alloc.group.meta, **alloc.task(task).meta}
    return {
        f"NOMAD_META_{_name(spelt)}": value for key, value in meta.items() for spelt in (key.upper(), key)
    }


def _name(label: str) -> str:
    return _NOT_IN_A_NAME.sub("_", label)
