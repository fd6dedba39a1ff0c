"""What an agent tells the responder. That may be older than the agent, so only optional fields are added."""

from msgspec import Struct, field

from corral.client.keeper.wire import Stay

TASKS_ADDRESS = (
    "127.0.0.53"  # inside an allocation's network. A node with systemd has the same in resolv.conf
)
PORT = 53


class Instance(Struct, frozen=True, rename="pascal"):
    id: str = field(name="ID")
    namespace: str
    service_name: str
    address: str = ""  # none, if it is no longer given out
    port: int = 0
    tags: tuple[str, ...] = ()
    datacenter: str = ""
    weight: int = 1


class Learn(Struct, frozen=True, tag=True):
    instances: list[Instance]
    is_partial: bool


class Listener(Struct, frozen=True):
    """Where to answer, and whom."""

    host: str
    port: int = PORT
    network_namespace: str = ""  # its path, if it is not the node's own
    namespace: str = ""  # of the tasks in that
    is_gateway: bool = False  # of an engine's bridge, whose containers are known by their addresses


class Configure(Struct, frozen=True, tag=True):
    listeners: list[Listener]
    containers: dict[str, str]  # the namespace of the task at each address
    domains: tuple[str, ...]
    keeps_tasks_apart: bool  # a task sees only its own namespace
    has_public_users: bool = False  # tasks run on a node with a `dns` address, and may ask there


class Outlive(Struct, frozen=True, tag=True):
    """Is never answered, so that the agent notices when the responder is gone."""


ResolverRequest = Learn | Configure | Outlive | Stay
