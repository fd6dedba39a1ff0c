"""A group's services. Their HTTP and TCP checks are run, and decide whether an allocation is healthy."""

from collections.abc import Iterator

from corral.api.findings import Findings, quoted
from corral.fsm.records.job import TaskGroup
from corral.fsm.records.service import CHECK_TYPES, Service
from corral.fsm.services import PROVIDER


def add_service_warnings(group: TaskGroup, path: str, warnings: Findings) -> None:
    ports = [port for network in group.networks for port in network.reserved_ports + network.dynamic_ports]
    labels = {str(name) for port in ports for name in (port.label, port.value, port.to) if name}
    for where, service in _services(group, path):
        if service.provider != PROVIDER:
            warnings.add(
                where, f'is not registered: corral has no Consul, so set its Provider to "{PROVIDER}"'
            )
        for position, check in enumerate(service.checks):
            label, at = check.port_label or service.port_label, f"{where}.Checks[{position}]"
            if check.type not in CHECK_TYPES:
                warnings.add(f"{at}.Type", f"{quoted(check.type)} is not run; only http and tcp checks are")
            elif label not in labels and "${" not in label:
                warnings.add(at, f"will never pass: the group's network has no port {quoted(label)}")


def _services(group: TaskGroup, path: str) -> Iterator[tuple[str, Service]]:
    for position, service in enumerate(group.services):
        yield f"{path}.Services[{position}]", service
    for number, task in enumerate(group.tasks):
        for position, service in enumerate(task.services):
            yield f"{path}.Tasks[{number}].Services[{position}]", service
