"""Reviews a group's services. Their checks are run, and decide whether it is healthy."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial

from corral.config.wording import quoted
from corral.fsm.interpolation import REFERENCE, Placement, service_shorthands
from corral.fsm.levels import CATALOGUE_LEVEL
from corral.fsm.records.allocation import AllocatedPort
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.records.resources import NONE_MODE
from corral.fsm.records.service import (
    CHECK_TYPES,
    CONSUL,
    INITIAL_STATUSES,
    OWN_ADDRESS_MODES,
    PROVIDER,
    Check,
    Service,
)
from corral.fsm.records.task import Task
from corral.fsm.resources.ports import find_port, networks_of, port_number, ports_for
from corral.fsm.services import ServiceTexts, task_of, tasks_behind
from corral.jobspec.findings import Findings, Review
from corral.jobspec.marks import IGNORED_WHEN_STORED

_ON_UPDATE = ("require_healthy", "ignore_warnings", "ignore")


def review_services(group: TaskGroup, path: str, review: Review) -> None:
    ports, tasks = _ports_asked(group), {task.name for task in group.tasks}
    known = cache(partial(ports_for, ports))
    for where, task, service in _services(group, path):
        review.errors.check_choice(f"{where}.Provider", service.provider, ("", CONSUL, PROVIDER))
        if service.provider != PROVIDER and group.feature_level < CATALOGUE_LEVEL:
            review.errors.add(f"{where}.Provider", IGNORED_WHEN_STORED)
        if service.provider == PROVIDER and (service.tagged_addresses or service.enable_tag_override):
            field = "TaggedAddresses" if service.tagged_addresses else "EnableTagOverride"
            review.errors.add(
                f"{where}.{field}", 'only Consul has this; remove it, or use provider = "consul"'
            )
        owner = task.name if task else service.task_name
        if (label := service.port_label) and not label.isdecimal() and _is_unknown(label, known(owner)):
            review.errors.add(f"{where}.PortLabel", f"the group's network has no port {quoted(label)}")
        if service.address and service.address_mode in OWN_ADDRESS_MODES:
            review.errors.add(f"{where}.Address", "and address_mode each give the address; keep one")
        _review_address_mode(service.address_mode, group, owner, where, review.errors)
        _review_shared_fields(service, where, tasks, review)
        for position, check in enumerate(service.checks):
            here, named = f"{where}.Checks[{position}]", task.name if task else check.task_name or owner
            _review_check(check, here, review.errors)
            if check.type == "script":
                _review_script(check, tasks_behind(group, named), here, review.errors)
            elif check.type in CHECK_TYPES:
                _review_check_port(check, service, known(named), here, review.errors)
            _review_address_mode(check.address_mode, group, named, here, review.errors)
            _review_shared_fields(check, here, tasks, review)


def warn_of_unknown_names(job: Job, group: TaskGroup, path: str, review: Review) -> None:
    """Warns of each `${...}` in a service that would be registered as it is written."""
    anywhere = Placement("id", "name[0]", "dc", _ports_asked(group), 1, 1, (0,))
    texts: dict[str, ServiceTexts] = {}
    for where, task, service in _services(group, path):
        source = task or task_of(group, service)
        task_name = source.name if source else ""
        own = texts.setdefault(task_name, ServiceTexts(job, group, source, anywhere, Node()))
        shorthands = service_shorthands(job, group, task.name if task else "")
        written = (service.name, service.port_label, service.address, *service.tags, *service.canary_tags)
        left = (name for text in written for name in REFERENCE.findall(own.of(text, shorthands)))
        for name in dict.fromkeys(left):
            if not name.startswith(("attr.", "meta.")):  # which depend on the node
                review.warnings.add(
                    where,
                    f"{quoted('${' + name + '}')} is registered as it is written. A service can use the "
                    "node's properties, NOMAD_ variables other than directories, and its own task's env",
                )


def _ports_asked(group: TaskGroup) -> list[AllocatedPort]:
    return [
        AllocatedPort(port.label, port.value, port.to, "ip", task=owner)
        for owner, network in networks_of(group)
        for port in network.ports
    ]


def _review_address_mode(mode: str, group: TaskGroup, task: str, path: str, errors: Findings) -> None:
    where = f"{path}.AddressMode"
    errors.check_choice(where, mode, ("", "auto", "host", *OWN_ADDRESS_MODES))
    if mode == "driver" and not task:
        errors.add(where, '"driver" is one task\'s address; move the service to that task, or use "alloc"')
    if mode.startswith("alloc") and (not group.network.is_isolated or group.network.mode == NONE_MODE):
        errors.add(where, f'{quoted(mode)} needs a group network of the mode "bridge" or "cni/NAME"')


def _review_check(check: Check, path: str, errors: Findings) -> None:
    errors.check_choice(f"{path}.Type", check.type, CHECK_TYPES)
    errors.check_choice(f"{path}.InitialStatus", check.initial_status, ("", *INITIAL_STATUSES))
    if check.type == "http":
        errors.check_choice(f"{path}.Protocol", check.protocol, ("", "http", "https"))
    for field, value, kind in (
        ("Command", check.command, "script"),
        ("Args", check.args, "script"),
        ("GRPCService", check.grpc_service, "grpc"),
        ("GRPCUseTLS", check.grpc_use_tls, "grpc"),
    ):
        if value and check.type != kind:
            errors.add(f"{path}.{field}", f'is for a check of the type "{kind}"; remove it')
    if check.failures_before_warning > max(check.failures_before_critical, 1):
        errors.add(f"{path}.FailuresBeforeWarning", "must not be more than failures_before_critical")


def _review_script(check: Check, tasks: Collection[Task], path: str, errors: Findings) -> None:
    if not check.command:
        errors.add(f"{path}.Command", "is missing")
    if any("\0" in each for each in (check.command, *check.args)):
        errors.add(path, "its command and args may hold no NUL")
    if len(tasks) > 1:
        errors.add(f"{path}.TaskName", "is missing: a script runs in one task, and the group has several")


def _review_check_port(
    check: Check, service: Service, ports: Mapping[str, AllocatedPort], path: str, errors: Findings
) -> None:
    label = check.port_label or service.port_label
    takes_any = (check.address_mode or service.address_mode) in OWN_ADDRESS_MODES and port_number(label)
    if not takes_any and _is_unknown(label, ports) and not find_port(ports, label):
        errors.add(path, f"could never pass: the group's network has no port {quoted(label)}")


def _review_shared_fields(owner: Service | Check, path: str, tasks: Collection[str], review: Review) -> None:
    review.errors.check_choice(f"{path}.OnUpdate", owner.on_update, ("", *_ON_UPDATE))
    if owner.task_name and owner.task_name not in tasks:
        review.errors.add(f"{path}.TaskName", f"the group has no task {quoted(owner.task_name)}")


def _is_unknown(label: str, known: Collection[str]) -> bool:
    return label not in known and "${" not in label


def _services(group: TaskGroup, path: str) -> Iterator[tuple[str, Task | None, Service]]:
    for position, service in enumerate(group.services):
        yield f"{path}.Services[{position}]", None, service
    for number, task in enumerate(group.tasks):
        for position, service in enumerate(task.services):
            yield f"{path}.Tasks[{number}].Services[{position}]", task, service
