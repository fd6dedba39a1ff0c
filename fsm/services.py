"""The services that an allocation offers. They follow from it alone, so none can outlive it or go missing."""

import re
from collections.abc import Iterator, Mapping

from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import Record
from corral.fsm.records.job import TaskGroup
from corral.fsm.records.service import Service
from corral.fsm.records.task import Task

PROVIDER = "nomad"
MAX_FILLED_IN_CHARS = 1024  # of one value: a short job can name a long one very many times

ServiceKey = tuple[str, str]  # namespace, name
_REFERENCE = re.compile(r"\$\{([^${}]+)\}")


class Registration(Record, frozen=True):
    """`tags` and `address` may still name properties of the node, which can change."""

    id: str
    service_name: str
    namespace: str
    job_id: str
    alloc_id: str
    node_id: str
    tags: tuple[str, ...]
    address: str
    port: int
    create_index: int
    modify_index: int

    @property
    def key(self) -> ServiceKey:
        return self.namespace, self.service_name


def registrations_of(alloc: Allocation) -> tuple[Registration, ...]:
    if alloc.client_status != "running" or not alloc.live or (group := alloc.job.group(alloc.group)) is None:
        return ()
    return tuple(_register(alloc, group, task, service) for task, service in _offered(alloc, group))


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """An unknown name stays as it is."""
    left = MAX_FILLED_IN_CHARS

    def value_of(reference: re.Match[str]) -> str:
        nonlocal left
        value = values.get(reference[1], reference[0])
        left -= len(value)
        return value if left >= 0 else reference[0]

    return _REFERENCE.sub(value_of, text)


def _offered(alloc: Allocation, group: TaskGroup) -> Iterator[tuple[Task | None, Service]]:
    yield from ((None, each) for each in group.services if each.provider == PROVIDER)
    for task in group.tasks:
        if services := [each for each in task.services if each.provider == PROVIDER]:
            state = alloc.task_states().get(task.name)
            yield from ((task, each) for each in services if state is None or state.state == "running")


def _register(alloc: Allocation, group: TaskGroup, task: Task | None, service: Service) -> Registration:
    job, ports, values = alloc.job, alloc.resources.ports, _values(alloc, group, task)
    name, label = fill_in(service.name or "${BASE}", values), fill_in(service.port_label, values)
    port = next((each for each in ports if each.label == label), None)
    number = int(label) if label.isascii() and label.isdigit() and len(label) <= 5 else 0
    tags = service.canary_tags if alloc.is_canary and service.canary_tags else service.tags
    return Registration(
        id=f"_nomad-task-{alloc.id}-{task.name if task else f'group-{group.name}'}-{name}-{label}",
        service_name=name,
        namespace=job.namespace,
        job_id=job.id,
        alloc_id=alloc.id,
        node_id=alloc.node_id,
        tags=tuple(fill_in(tag, values) for tag in tags),
        address=fill_in(service.address, values) or (port.host_ip if port else ""),
        port=port.value if port else number,
        create_index=alloc.create_index,
        modify_index=alloc.alloc_modify_index,
    )


def _values(alloc: Allocation, group: TaskGroup, task: Task | None) -> dict[str, str]:
    job, task_name = alloc.job, task.name if task else ""
    values = {
        "JOB": job.name,
        "TASKGROUP": group.name,
        "TASK": task_name,
        "BASE": "-".join(filter(None, (job.name, group.name, task_name))),
        "NOMAD_JOB_ID": job.id,
        "NOMAD_JOB_NAME": job.name,
        "NOMAD_GROUP_NAME": group.name,
        "NOMAD_TASK_NAME": task_name,
        "NOMAD_NAMESPACE": job.namespace,
        "NOMAD_ALLOC_ID": alloc.id,
        "NOMAD_SHORT_ALLOC_ID": alloc.id[:8],
        "NOMAD_ALLOC_NAME": alloc.name,
        "NOMAD_ALLOC_INDEX": str(alloc.index),
    }
    for key, value in {**job.meta, **group.meta, **(task.meta if task else {})}.items():
        values[f"NOMAD_META_{key}"] = values[f"NOMAD_META_{key.upper()}"] = value
    for port in alloc.resources.ports:
        label = port.label.replace("-", "_")
        values[f"NOMAD_PORT_{label}"] = str(port.to if port.to > 0 else port.value)
        values[f"NOMAD_HOST_PORT_{label}"] = str(port.value)
        values[f"NOMAD_IP_{label}"] = values[f"NOMAD_HOST_IP_{label}"] = port.host_ip
    return values
