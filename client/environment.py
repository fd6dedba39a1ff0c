"""What a task is told: its environment, and the values of `${...}` in its job."""

import pwd
import re
from collections.abc import Mapping
from typing import Any

from corral.client.alloc_dir import AllocDir
from corral.client.assignment import Assignment
from corral.config.values import Address
from corral.fsm.idset import format_idset
from corral.fsm.records.node import Node

ALLOC_DIR = "NOMAD_ALLOC_DIR"

_WITHHELD_PREFIXES = ("CORRAL_", "NOMAD_")
_WITHHELD = frozenset(
    [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "CONSUL_HTTP_TOKEN",
        "CONSUL_TOKEN",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "VAULT_TOKEN",
    ]
)
_REFERENCE = re.compile(r"\$\{([^${}]+)\}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.]")


class Environment:
    def __init__(
        self,
        alloc: Assignment,
        task: str,
        *,
        node: Node,
        directory: AllocDir,
        user: pwd.struct_passwd | None,
        agent_environ: Mapping[str, str],
    ) -> None:
        self._properties = _node_properties(node, alloc.job.region)
        self.variables = {
            name: value
            for name, value in agent_environ.items()
            if not name.startswith(_WITHHELD_PREFIXES) and name not in _WITHHELD
        }
        self.variables["PWD"] = str(directory.task(task))
        if user is not None:
            self.variables |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
        self.variables |= _nomad_variables(alloc, task, node, directory)
        self.variables |= self.expand(_meta_variables(alloc, task))
        self.variables |= self.expand(dict(alloc.task(task).env))

    def expand(self, value: Any) -> Any:
        """Fill in references, in text at any depth. An unknown one stays: it may be meant for a shell."""
        if isinstance(value, str):
            return _REFERENCE.sub(self._look_up, value)
        if isinstance(value, Mapping):
            return {key: self.expand(inner) for key, inner in value.items()}
        return [self.expand(inner) for inner in value] if isinstance(value, list | tuple) else value

    def _look_up(self, reference: re.Match[str]) -> str:
        name = reference[1]
        return self._properties.get(name, self.variables.get(name.removeprefix("env."), reference[0]))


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


def _nomad_variables(alloc: Assignment, task: str, node: Node, directory: AllocDir) -> dict[str, str]:
    job, grant = alloc.job, alloc.grant(task)
    found: dict[str, object] = {
        ALLOC_DIR: directory.shared,
        "NOMAD_TASK_DIR": directory.task(task) / "local",
        "NOMAD_SECRETS_DIR": directory.task(task) / "secrets",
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
