from collections.abc import Mapping

from corral.fsm.records.base import Index, Opaque, Record

DEFAULT_POOL = "default"
ALL_POOLS = "all"


class NodePool(Record, frozen=True):
    name: str = ""
    description: str = ""
    meta: Mapping[str, str] = {}
    scheduler_configuration: Opaque = None
    create_index: Index = 0
    modify_index: Index = 0
