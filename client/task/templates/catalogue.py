"""corral's own catalogue, which answers a template's questions about services on a node with no Consul."""

from collections.abc import AsyncGenerator, Callable, Hashable, Mapping

import msgspec

from corral.client.consul import answers
from corral.client.task.templates.reads import ServerSource, value_of
from corral.client.task.templates.watches import Reader, ReadFailure, Unavailable
from corral.fsm.records.base import Record
from corral.fsm.records.service import Weights
from corral.jobspec.gotemplate.functions.consul import Kind
from corral.jobspec.gotemplate.sources import ClusterQuery, ExternalQuery

_LIKE_CONSUL = "&passing=false&any_case=true"  # it lists failing instances too, and ignores a name's case


class _Registration(Record, frozen=True):
    id: str
    service_name: str
    node_id: str
    address: str
    port: int
    datacenter: str
    node_name: str = ""
    node_address: str = ""
    tags: list[str] | None = None
    meta: Mapping[str, str] | None = None
    passing: bool = True
    weight: int = 1


class CatalogueSource:
    def __init__(self, servers: ServerSource, node_name: str) -> None:
        self._servers, self._node_name = servers, node_name

    def audience(self, query: object, reader: Reader) -> Hashable:
        return self._servers.audience(query, reader)

    async def follow(
        self, query: ExternalQuery, reader: Callable[[], Reader]
    ) -> AsyncGenerator[object, None]:
        while query.kind not in (Kind.SERVICE, Kind.SERVICES):
            yield Unavailable("this node has no Consul; set its consul_address")
        is_list, namespace = query.kind == Kind.SERVICES, reader().alloc.job.namespace
        own = ClusterQuery("services" if is_list else "service", query.name, namespace)
        async for answer in self._servers.answers(own, reader, "" if is_list else _LIKE_CONSUL):
            if is_list or answer.status != 200:
                yield value_of(own, answer)
            else:
                yield self._instances(answer.body, dict(query.options))

    def _instances(self, body: bytes, options: Mapping[str, str]) -> object:
        try:
            found = msgspec.json.decode(body, type=list[_Registration])
        except (msgspec.DecodeError, UnicodeError):
            return ReadFailure("the servers' answer cannot be read")
        near = self._node_name if options.get("near") == "_agent" else options.get("near")
        found.sort(key=lambda each: (each.node_name != near, each.node_name, each.id))
        entries = (_entry(each) for each in found if options.get("dc") in (None, each.datacenter))
        return answers.instances(entries, keeps_order=True)


def _entry(found: _Registration) -> answers.Entry:
    name, status = found.service_name, "passing" if found.passing else "critical"
    return answers.Entry(
        answers.Node(found.node_id, found.node_name, found.node_address, found.datacenter),
        answers.Service(
            found.id, name, found.tags, found.meta, found.port, found.address, weights=Weights(found.weight)
        ),
        [answers.Check(found.node_name, f"service:{found.id}", name, status, "", "", found.id, name)],
    )
