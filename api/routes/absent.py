"""What Nomad has and corral leaves out. An empty list would say that there is none yet, so these refuse."""

from aiohttp import web

from corral.api.call import Call, Filtering, Permission
from corral.api.permissions import OPEN
from corral.web.replies import HttpError
from corral.web.router import ANY_METHOD, Route

_PEERS = "change the servers with `corral operator raft add-peer` and `remove-peer`"


def _absent(what: str, *paths: str, method: str = ANY_METHOD) -> list[Route[Call, Permission]]:
    async def refuse(_call: Call) -> web.Response:
        raise HttpError(501, f"corral does not have {what}")

    return [Route(method, path, Filtering(refuse), OPEN) for path in paths]


ROUTES = (
    *_absent("CSI volumes", "/v1/volumes/external", "/v1/volumes/snapshot", "/v1/volume/csi/..."),
    *_absent("CSI plugins", "/v1/plugins/...", "/v1/plugin/..."),
    *_absent("multi-region deployments: it has one region", "/v1/deployment/unblock/{id}"),
    *_absent("Sentinel policies", "/v1/sentinel/..."),
    *_absent("quotas", "/v1/quotas/...", "/v1/quota/...", "/v1/quota-usages/..."),
    *_absent("task schedules to pause", "/v1/client/allocation/{id}/pause"),
    *_absent("a licence to manage or report on", "/v1/operator/license/...", "/v1/operator/utilization/..."),
    *_absent("gossip, nor a keyring for it", "/v1/agent/keyring/..."),
    *_absent("removal of keys: it retires each once it seals nothing", "/v1/operator/keyring/key/..."),
    *_absent("recommendations", "/v1/recommendations/...", "/v1/recommendation/..."),
    *_absent(f"a list of servers to set; {_PEERS}", "/v1/agent/servers", method="PUT"),
    *_absent(f"autopilot settings; {_PEERS}", "/v1/operator/autopilot/configuration"),
    *_absent("a pool of scheduler workers to tune", "/v1/agent/schedulers/..."),
    *_absent(
        "exports of logs, profiles or host reports; see /v1/agent/monitor and /v1/metrics",
        "/v1/agent/monitor/export",
        "/v1/agent/pprof/...",
        "/v1/agent/host",
    ),
)
