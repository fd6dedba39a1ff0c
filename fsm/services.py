"""The services that an allocation offers. They follow from it alone, so none can outlive it or go missing."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

from corral.fsm.interpolation import (
    Placement,
    fill_in,
    nomad_variables,
    own_variables,
    service_shorthands,
    value_of,
)
from corral.fsm.levels import CATALOGUE_LEVEL, NETWORK_LEVEL
from corral.fsm.records.allocation import Allocation, NetworkStatus
from corral.fsm.records.base import Record
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.records.service import CHECK_TYPES, CONSUL, FIRST_CHECK_TYPES, PROVIDER, Check, Service
from corral.fsm.records.task import Task
from corral.fsm.resources.ports import ports_for

MAX_FILLED_IN_CHARS = 1024  # of one value: a short job can name a long one very many times

ServiceKey = tuple[str, str]  # namespace, name


def caseless(key: ServiceKey) -> ServiceKey:
    """Returns the key with its name in lower case, which is how Consul compares names."""
    return key[0], key[1].lower()


class ServiceRegistration(Record, frozen=True):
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
    provider: str = PROVIDER
    passing: bool = True  # only those that are, are given out
    meta: Mapping[str, str] = {}
    weight: int = 1

    @property
    def key(self) -> ServiceKey:
        return self.namespace, self.service_name


def registrations_of(alloc: Allocation, node: Node | None) -> tuple[ServiceRegistration, ...]:
    if alloc.client_status != "running" or not alloc.live or (group := alloc.job.group(alloc.group)) is None:
        return ()
    found: list[ServiceRegistration] = []
    texts: dict[str, ServiceTexts] = {}  # by task, since the services of one share its variables
    for task, service in _offered(alloc, group):
        if service.provider == PROVIDER or group.feature_level >= CATALOGUE_LEVEL:
            source = task or task_of(group, service)
            if (name := source.name if source else "") not in texts:
                texts[name] = _texts(alloc, group, source, node)
            found.append(_register(alloc, group, task, service, texts[name]))
    return tuple(found)


def services_of(group: TaskGroup) -> Iterator[tuple[str, Service]]:
    """Gives each service with the name of its task, which is "" for the group's own."""
    for service in group.services:
        yield "", service
    for task in group.tasks:
        for service in task.services:
            yield task.name, service


def service_label(task: str, service: Service) -> str:
    """Names a service within its group. `task` is "" for one of the group's own."""
    return f"{task}/{service.name}/{service.port_label}"


def failing_services(alloc: Allocation) -> list[str]:
    """Returns the services that run, but whose checks do not pass, as the job names them."""
    if alloc.passing_services is None or alloc.client_status != "running" or not alloc.live:
        return []
    offered = _offered(alloc, alloc.task_group)
    return [service.name for task, service in offered if not _passes(alloc, task, service)]


def _passes(alloc: Allocation, task: Task | None, service: Service) -> bool:
    if alloc.passing_services is None:
        return True
    return (
        not checks_run(alloc.task_group, service)
        or service_label(task.name if task else "", service) in alloc.passing_services
    )


def checks_run(group: TaskGroup, service: Service) -> list[Check]:
    """Returns a service's checks, less those that the release which stored the group ignored."""
    types = CHECK_TYPES if group.feature_level >= NETWORK_LEVEL else FIRST_CHECK_TYPES
    return [check for check in service.checks if check.type in types]


def _bounded(text: str, look_up: Callable[[str], str | None]) -> str:
    left = MAX_FILLED_IN_CHARS

    def counted(name: str) -> str | None:
        nonlocal left
        value = look_up(name)
        left -= len(value or "")
        return value if left >= 0 else None

    return fill_in(text, counted)


def tasks_behind(group: TaskGroup, named: str) -> list[Task]:
    """Returns the tasks that a group's service stands for: the one that it names, or else the main ones."""
    tasks = [each for each in group.tasks if each.name == named]
    return tasks or [each for each in group.tasks if not each.lifecycle] or list(group.tasks)


def own_address(group: TaskGroup, mode: str, status: NetworkStatus | None, task: str) -> str:
    """Returns the address that an `address_mode` means, or "" if that is the node's."""
    if status is None or group.feature_level < NETWORK_LEVEL:
        return ""
    return {
        "alloc": status.address,
        "alloc_ipv6": status.address_ipv6 or status.address,
        "driver": status.task_addresses.get(task) or status.address,
    }.get(mode, "")


def lists_task(group: TaskGroup, task: Task) -> bool:
    """Whether any service is registered that speaks for the task."""
    behind = (each for service in group.services for each in tasks_behind(group, service.task_name))
    return bool(task.services) or any(each.name == task.name for each in behind)


def _offered(alloc: Allocation, group: TaskGroup) -> Iterator[tuple[Task | None, Service]]:
    if not group.services and not any(task.services for task in group.tasks):
        return
    states = alloc.task_states()
    unlisted = {name for name, state in states.items() if state.unlisted}
    for service in group.services:
        if not unlisted or unlisted.isdisjoint(each.name for each in tasks_behind(group, service.task_name)):
            yield None, service
    for task in group.tasks:
        state = states.get(task.name)
        if state is None or (state.state == "running" and not state.unlisted):
            yield from ((task, service) for service in task.services)


class Instance(NamedTuple):
    """What one allocation makes of a service."""

    id: str
    name: str
    tags: tuple[str, ...]
    address: str  # "" for its node's
    port: int
    meta: Mapping[str, str]


class ServiceTexts:
    """Fills in the services of one task or group, with the values that its tasks see."""

    def __init__(
        self, job: Job, group: TaskGroup, task: Task | None, placed: Placement, node: Node | None
    ) -> None:
        self._job, self._group, self._task, self._placed, self._node = job, group, task, placed, node

    def of(self, text: str, shorthands: Mapping[str, str]) -> str:
        return _bounded(text, lambda name: shorthands[name] if name in shorthands else self._look_up(name))

    def instance(
        self, task: str, service: Service, status: NetworkStatus | None, *, is_canary: bool
    ) -> Instance:
        """`task` is "" for one of the group's own services."""
        group, placed, owner = self._group, self._placed, task or service.task_name
        filled = partial(self.of, shorthands=service_shorthands(self._job, group, task))
        name, label = filled(service.name) or filled("${BASE}"), filled(service.port_label)
        port = ports_for(placed.ports, owner).get(label)
        number = int(label) if label.isascii() and label.isdigit() and len(label) <= 5 else 0
        own = own_address(group, service.address_mode, status, owner)
        tags = service.canary_tags if is_canary and service.canary_tags else service.tags
        meta = service.canary_meta if is_canary and service.canary_meta else service.meta
        return Instance(
            id=f"_nomad-task-{placed.alloc_id}-{task or f'group-{group.name}'}-{name}-{label}",
            name=name,
            tags=tuple(map(filled, tags)),
            address=filled(service.address) or own or (port.host_ip if port else ""),
            port=(port.inside if own else port.value) if port else number,
            meta={key: filled(value) for key, value in meta.items()},
        )

    def _look_up(self, name: str) -> str | None:
        return value_of(name, self._variables, self._job, self._node)

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = nomad_variables(self._job, self._group, self._task, self._placed)
        look_up = partial(value_of, variables=variables, job=self._job, node=self._node)
        for declared in own_variables(self._job, self._group, self._task):
            variables |= {name: _bounded(text, look_up) for name, text in declared.items()}
        return variables


def task_of(group: TaskGroup, service: Service) -> Task | None:
    """Returns the task whose variables a group's service can use."""
    return next((each for each in group.tasks if each.name == service.task_name), None)


def _texts(alloc: Allocation, group: TaskGroup, task: Task | None, node: Node | None) -> ServiceTexts:
    held = alloc.resources
    own = next((each for each in held.tasks if task and each.name == task.name), held)
    datacenter = node.datacenter if node else ""
    most_mb = alloc.memory_max_mb(task.name) if task else 0
    placed = Placement(
        alloc.id, alloc.name, datacenter, held.ports, own.cpu_mhz, own.memory_mb, own.cores, most_mb
    )
    return ServiceTexts(alloc.job, group, task, placed, node)


def _register(
    alloc: Allocation, group: TaskGroup, task: Task | None, service: Service, texts: ServiceTexts
) -> ServiceRegistration:
    job = alloc.job
    found = texts.instance(
        task.name if task else "", service, alloc.network_status, is_canary=alloc.is_canary
    )
    return ServiceRegistration(
        id=found.id,
        service_name=found.name,
        namespace=job.namespace,
        job_id=job.id,
        alloc_id=alloc.id,
        node_id=alloc.node_id,
        tags=found.tags,
        address=found.address,
        port=found.port,
        create_index=alloc.create_index,
        modify_index=alloc.alloc_modify_index,
        provider=service.provider or CONSUL,
        passing=_passes(alloc, task, service),
        meta=found.meta,
        weight=service.weighting.passing if group.feature_level >= CATALOGUE_LEVEL else 1,
    )
