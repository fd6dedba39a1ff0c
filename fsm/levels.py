"""Feature levels: what every server of a cluster, or the agent of one node, is known to understand.

An older server drops a field that it does not know, and stops on a new command. So each field and
command that a release adds is marked with its level, and none is proposed before the cluster is there.
The level is also the format version of the commands and snapshots that are written at it.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, get_origin

import msgspec

FIRST_LEVEL = 1  # that of a server or an agent that reports none
FEATURE_LEVEL = 2  # the highest that this release knows

# What each level brought.
ROLLBACK_LEVEL = 2  # a command that fails is taken back
SEALING_LEVEL = 2  # secrets are sealed
IDENTITY_LEVEL = 2  # the cluster and each run of an agent have an id, and a late node is marked overdue
RECHECK_LEVEL = 2  # a plan is refused for a node that has changed, is out of scope, or is used too widely
SYSTEM_CANARY_LEVEL = 2  # a system job's `canary` is acted on
STAGGER_LEVEL = 2  # a system job's `stagger` paces its update
TEMPLATE_WAIT_LEVEL = 2  # a template's `wait` puts off writing a change
GIT_LEVEL = 2  # an agent clones git artifacts
CATALOGUE_LEVEL = 2  # every provider's services are listed, and agents say whose checks pass
SHARE_LEVEL = 2  # namespaces have shares, and groups time limits
RECOVERY_LEVEL = 2  # a system job's failures are evaluated, and a deployment without room has a deadline
CUT_SHORT_LEVEL = 2  # a member that is stopped with its gang is not counted as complete
CLOCK_LEVEL = 2  # timers move with the clock when it is set
MEMORY_MAX_LEVEL = 2  # a task may use memory beyond what it reserves
VOLUME_LEVEL = 2  # host volumes
TUNNEL_LEVEL = 2  # agents open a tunnel to the servers, and run commands and actions beside tasks
DISCONNECT_LEVEL = 2  # the work of a silent node may be kept when it returns
WORKLOAD_IDENTITY_LEVEL = 2  # tasks get signed identities, and log in to Vault with them
CONTAINER_LEVEL = 2  # named volumes, SELinux labels, and keys such as `runtime` and `logging`
NETWORK_LEVEL = 2  # a group's own network, a task's own ports, address modes, and script and gRPC checks
BANDWIDTH_LEVEL = 2  # a task's `mbits` is counted
HISTORY_LEVEL = 2  # a job keeps why it was rolled back, and how its last launches ended
LOGIN_LEVEL = 2  # ACL roles, one-time tokens, auth methods and binding rules
POOL_SCHEDULING_LEVEL = 2  # a node pool overrides settings of the scheduler
LOCK_LEVEL = 2  # variables can be locked
USAGE_LEVEL = 2  # what allocations have used is recorded
CONSUL_LEVEL = 2  # services are registered with Consul, and templates have its functions

# The node attribute in which an agent reports its level.
LEVEL_ATTRIBUTE = "corral.feature_level"


def since(level: int) -> msgspec.Meta:
    """Marks a field that may hold something other than its default only from this level on."""
    return msgspec.Meta(extra={"since": level})


def parts_above(level: int, value: object, path: str = "") -> Iterator[str]:
    """Yields the path of each part of a command that a server of this level would not understand."""
    if isinstance(value, msgspec.Struct):
        if getattr(value, "since_level", FIRST_LEVEL) > level:
            yield path or type(value).__name__
            return
        for field, field_level in levels_of_fields(type(value)):
            held, here = getattr(value, field.name), f"{path}.{field.encode_name}".lstrip(".")
            if field_level <= level:
                yield from parts_above(level, held, here)
            elif held != _default(field):
                yield here
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from parts_above(level, item, f"{path}[{key}]")
    elif isinstance(value, tuple | list):
        for position, item in enumerate(value):
            yield from parts_above(level, item, f"{path}[{position}]")


@cache
def levels_of_fields(record: type[msgspec.Struct]) -> list[tuple[msgspec.structs.FieldInfo, int]]:
    """Lists each field of a record, with the level that brought it."""
    return [(field, _level_in(field.type)) for field in msgspec.structs.fields(record)]


def _level_in(annotation: object) -> int:
    marks = getattr(annotation, "__metadata__", ()) if get_origin(annotation) is Annotated else ()
    extras = (mark.extra or {} for mark in marks if isinstance(mark, msgspec.Meta))
    return max((extra.get("since", FIRST_LEVEL) for extra in extras), default=FIRST_LEVEL)


def _default(field: msgspec.structs.FieldInfo) -> object:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
