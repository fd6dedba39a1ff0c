"""The public Python client, which `corral` exports. See docs/python-client.md."""

from corral.api.client import ApiError, ClientError, Unreachable
from corral.api.sdk import records
from corral.api.sdk.client import Client
from corral.api.sdk.events import EventsMissed

__all__ = ["ApiError", "Client", "ClientError", "EventsMissed", "Unreachable", "records"]
