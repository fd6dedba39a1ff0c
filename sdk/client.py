"""The client itself, which has an attribute for each kind of record."""

import os
from base64 import b64decode
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

from corral.config.errors import SettingsError
from corral.sdk.acl import Acl
from corral.sdk.allocations import Allocations
from corral.sdk.deployments import Deployments
from corral.sdk.evaluations import Evaluations
from corral.sdk.events import events_after, latest_index
from corral.sdk.jobs import Jobs
from corral.sdk.logs import frames_in
from corral.sdk.nodes import Nodes
from corral.sdk.records import Event
from corral.sdk.transport import ClientError, HttpTransport
from corral.sdk.variables import Variables
from corral.sdk.volumes import Volumes


class Client:
    """A cluster, through the first of its servers that answers. It holds no connection between calls."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        namespace: str | None = None,
        ca_cert: str | os.PathLike[str] | None = None,
    ) -> None:
        """Takes what is not given from CORRAL_ADDR, _TOKEN, _NAMESPACE and _CACERT, else from Nomad's."""
        urls = address if address is None or isinstance(address, str) else ",".join(address)
        given = {"ADDR": urls, "TOKEN": token, "NAMESPACE": namespace, "CACERT": ca_cert}
        environ = dict(os.environ)
        for name, value in given.items():
            if value is not None:
                environ[f"CORRAL_{name}"] = environ[f"NOMAD_{name}"] = os.fspath(value)
        try:
            self._transport = HttpTransport.from_environment(environ)
        except SettingsError as error:
            raise ClientError(str(error)) from None
        self._enter(environ.get("CORRAL_NAMESPACE") or environ.get("NOMAD_NAMESPACE") or "default")

    def _enter(self, namespace: str) -> None:
        self.namespace = namespace
        self.jobs = Jobs(self._transport, namespace)
        self.allocations = Allocations(self._transport, namespace)
        self.nodes = Nodes(self._transport, namespace)
        self.evaluations = Evaluations(self._transport, namespace)
        self.deployments = Deployments(self._transport, namespace)
        self.variables = Variables(self._transport, namespace)
        self.volumes = Volumes(self._transport, namespace)
        self.acl = Acl(self._transport, namespace)

    def address(self) -> str:
        """Returns the URL of a server that answers."""
        self.request("GET", "/v1/status/leader")
        return self._transport.url

    def in_namespace(self, namespace: str) -> Self:
        """Returns the same client for another namespace. With `*`, lists cover all."""
        other = copy(self)
        other._enter(namespace)
        return other

    def events(self, *topics: str, after: int | None = None) -> Iterator[Event]:
        """Gives each event after that index, or after this call, once and in order, whichever servers fail.

        A topic is written `Job` or `Allocation:web`. With none, all are followed.
        """
        query: dict[str, str | Sequence[str]] = {"namespace": self.namespace, "topic": topics}
        index = latest_index(self._transport, query) if after is None else after
        return events_after(self._transport, query, index)

    def monitor(self, *, level: str = "info", node_id: str = "", as_json: bool = False) -> Iterator[bytes]:
        """Gives the log of the server that answers, or of a node, from now on."""
        query = {"log_level": level, "node_id": node_id, "log_json": str(as_json).lower()}
        with self._transport.stream("/v1/agent/monitor", query) as response:
            yield from (b64decode(frame["Data"]) for frame in frames_in(response) if frame.get("Data"))

    def request(self, method: str, path: str, body: object = None, /, **query: str) -> Any:
        """Calls any other route, such as `/v1/namespaces`, and returns its JSON."""
        return self._transport.request(method, path, body, {"namespace": self.namespace} | query)
