"""What a namespace lets its jobs use: its `Capabilities` and its `NodePoolConfiguration`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from corral.config.wording import quoted
from corral.fsm.commands import Refused
from corral.fsm.globs import matches
from corral.fsm.records.base import Record
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node_pool import ALL_POOLS, DEFAULT_POOL
from corral.fsm.records.resources import BRIDGE_MODE, CNI_PREFIX, HOST_MODE, NONE_MODE
from corral.jobspec.decoding import Decoder, R
from corral.jobspec.drivers.config_reader import DriverConfig
from corral.jobspec.drivers.registry import DRIVER_CONFIGS
from corral.jobspec.findings import Findings, invalid
from corral.jobspec.names import label_fault

MAX_NAMES = 256  # in one list

_NETWORK_MODES = (HOST_MODE, BRIDGE_MODE, NONE_MODE)


class Capabilities(Record, frozen=True):
    enabled_task_drivers: tuple[str, ...] = ()
    disabled_task_drivers: tuple[str, ...] = ()
    enabled_network_modes: tuple[str, ...] = ()
    disabled_network_modes: tuple[str, ...] = ()


class PoolRules(Record, frozen=True):
    default: str = ""
    allowed: tuple[str, ...] | None = None  # an empty list leaves only the default
    denied: tuple[str, ...] = ()


_ANYTHING, _ANY_POOL = Capabilities(), PoolRules()
_CAPABILITIES, _POOL_RULES = Decoder(Capabilities, ignored=()), Decoder(PoolRules, ignored=())


class NamespaceRules(NamedTuple):
    name: str
    capabilities: Capabilities
    pools: PoolRules

    @property
    def default_pool(self) -> str:
        return self.pools.default or DEFAULT_POOL

    def check(self, job: Job, errors: Findings) -> None:
        """Adds a line for each thing that the job uses and may not."""
        if self.capabilities == _ANYTHING and self._allows_pool(job.node_pool):
            return
        within, can = f"in namespace {quoted(self.name)}", self.capabilities
        if not self._allows_pool(job.node_pool):
            errors.add(
                "Job.NodePool",
                f"{quoted(job.node_pool)} is not allowed {within}; use {quoted(self.default_pool)}, "
                "or another that its NodePoolConfiguration allows",
            )
        if can == _ANYTHING:
            return
        allows_host = not _advice(HOST_MODE, can.enabled_network_modes, can.disabled_network_modes)
        for number, group in enumerate(job.task_groups):
            path = f"Job.TaskGroups[{number}]"
            for position, task in enumerate(group.tasks):
                if advice := _advice(task.driver, can.enabled_task_drivers, can.disabled_task_drivers):
                    cause = f"used task driver {quoted(task.driver)} is not allowed {within}"
                    errors.add(f"{path}.Tasks[{position}].Driver", f"{cause}, {advice}")
            for where, mode in _network_modes(group, path, allows_host=allows_host):
                if advice := _advice(mode, can.enabled_network_modes, can.disabled_network_modes):
                    errors.add(where, f"used network mode {quoted(mode)} is not allowed {within}, {advice}")

    def _allows_pool(self, pool: str) -> bool:
        allowed, denied = self.pools.allowed, self.pools.denied
        if pool == self.default_pool:
            return True
        if pool == ALL_POOLS:  # it has the nodes of every pool, so no glob may let it in by chance
            return not denied and (allowed is None or ALL_POOLS in allowed or "*" in allowed)
        if allowed is not None:
            return any(matches(glob, pool) for glob in allowed)
        return not any(matches(glob, pool) for glob in denied)


def read_namespace_rules(namespace: Namespace) -> NamespaceRules:
    """Returns a namespace's rules. Raises Refused, with a line for each fault in the two blocks."""
    errors = Findings()
    can = _read(_CAPABILITIES, namespace.capabilities, "Capabilities", errors)
    pools = _read(_POOL_RULES, namespace.node_pool_configuration, "NodePoolConfiguration", errors)
    rules = NamespaceRules(namespace.name, can, pools)

    _check_names(can, "Capabilities", errors)
    _check_names(pools, "NodePoolConfiguration", errors)
    for mode in (*can.enabled_network_modes, *can.disabled_network_modes):
        if mode not in _NETWORK_MODES and not mode.startswith(CNI_PREFIX):
            errors.add("Capabilities", f"{quoted(mode)} is not one of {', '.join(_NETWORK_MODES)}, cni/NAME")
    if pools.allowed is not None and pools.denied:
        errors.add("NodePoolConfiguration", "has both Allowed and Denied; keep one")
    if "*" in pools.default:
        errors.add("NodePoolConfiguration.Default", "names one pool, and is not a glob")
    if rules.default_pool in pools.denied:
        errors.add("NodePoolConfiguration.Denied", "names the namespace's default pool; set another Default")
    errors.refuse_if_any()
    return rules


def stored_rules(namespace: Namespace) -> NamespaceRules:
    """Returns a stored namespace's rules. Those that cannot be read allow nothing, and so raise Refused."""
    if namespace.capabilities is None and namespace.node_pool_configuration is None:
        return NamespaceRules(namespace.name, _ANYTHING, _ANY_POOL)
    try:
        return read_namespace_rules(namespace)
    except Refused as refused:
        faults = "; ".join(refused.message.splitlines())
        raise invalid(
            f"Job.Namespace: {quoted(namespace.name)} takes no jobs until it is written again, "
            f"since its rules cannot be read: {faults}"
        ) from None


def _read(decoder: Decoder[R], block: Any, path: str, errors: Findings) -> R:
    try:
        return decoder.read({} if block is None else block)
    except Refused as refused:
        for line in refused.message.splitlines():
            errors.add(path, line)
        return decoder.read({})


def _check_names(block: Record, path: str, errors: Findings) -> None:
    for attribute, key in zip(block.__struct_fields__, block.__struct_encode_fields__, strict=True):
        if isinstance(names := getattr(block, attribute), tuple):
            if len(names) > MAX_NAMES:
                raise invalid(f"{path}.{key}: there are {len(names)}; the limit is {MAX_NAMES}")
            for position, name in enumerate(names):
                errors.check(f"{path}.{key}[{position}]", label_fault(name))
                if "*" in name and isinstance(block, Capabilities):
                    errors.add(f"{path}.{key}[{position}]", "is a name, and not a glob")


def _advice(name: str, enabled: tuple[str, ...], disabled: tuple[str, ...]) -> str | None:
    """Returns why the name may not be used, if it may not."""
    if name in disabled:
        return "whose Capabilities disable it; use another"
    if enabled and name not in enabled:
        return f"whose Capabilities enable only {', '.join(map(quoted, enabled))}"
    return None


def _network_modes(group: TaskGroup, path: str, *, allows_host: bool) -> Iterator[tuple[str, str]]:
    """Gives each place where the group uses a mode. A task may use the host's network without any block."""
    for position, network in enumerate(group.networks):
        yield f"{path}.Networks[{position}].Mode", network.mode or HOST_MODE
    for position, task in enumerate(group.tasks):
        config, where = DRIVER_CONFIGS.get(task.driver, DriverConfig), f"{path}.Tasks[{position}]"
        if not (key := config.own_network_key(task.config)) and group.network.is_isolated:
            continue
        if field := config.host_network_field(task.config):
            yield f"{where}.{field}", HOST_MODE
        elif not allows_host and not (key and task.config[key] == NONE_MODE):  # it is on its engine's bridge
            yield f"{where}.{f'Config.{key}' if key else 'Driver'}", BRIDGE_MODE
