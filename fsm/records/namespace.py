from collections.abc import Mapping

from corral.fsm.records.base import Index, Opaque, Record

DEFAULT_NAMESPACE = "default"


class Namespace(Record, frozen=True):
    name: str = ""
    description: str = ""
    meta: Mapping[str, str] = {}
    quota: Opaque = None
    capabilities: Opaque = None
    node_pool_configuration: Opaque = None
    vault_configuration: Opaque = None
    consul_configuration: Opaque = None
    create_index: Index = 0
    modify_index: Index = 0
