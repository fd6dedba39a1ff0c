"""Refuses a query parameter that would be ignored, where that could change what is done or shown."""

from functools import lru_cache

from aiohttp import web

from corral.api.call import Call
from corral.config.wording import did_you_mean, quoted
from corral.jobspec.findings import invalid
from corral.jobspec.names import check_region

# Those that the routes read, and those that Nomad's clients add to any request.
_KNOWN_TO_WRITES = {
    *("namespace", "region", "stale", "index", "wait", "pretty", "global", "idempotency_token"),
    *("prefix", "filter", "per_page", "next_token", "reverse"),
    *("purge", "eval_priority", "no_shutdown_delay", "reschedule"),
    *("cas", "lock-acquire", "lock-release", "lock-renew"),
    *("address", "id", "node", "node_id", "prune"),
    *("without_secrets", "full", "force", "algo", "publish_time"),
}
_COMPARE_AND_SET = ("/v1/var/", "/v1/operator/scheduler/configuration")
_NEED_A_VALUE = ("cas", "purge")  # or an unset variable of a script would turn them off
_NARROW_A_READ = ("namespace", "filter", "prefix")
# By route, the parameter that may be repeated.
_LISTS = {"/v1/event/stream": "topic", "/v1/agent/health": "type"}


def check_parameters(call: Call) -> None:
    check_region(call.text("region"))
    if call.permission.takes_token:  # newer agents may say more, and what is left out gives 501
        _check_names(call.request)
    first: dict[str, str] = {}
    for name, value in call.query.items():
        if first.setdefault(name, value) != value and name != _LISTS.get(call.request.path):
            raise invalid(f"The parameter {quoted(name)} is given twice, with different values")


def _check_names(request: web.BaseRequest) -> None:
    """Refuses a write's unknown parameters, and a read's misspelling of one that would narrow it."""
    for name, value in request.query.items():
        if request.method == "GET":
            if name not in _KNOWN_TO_WRITES and (advice := _advice_on_read(name)):
                raise invalid(f"There is no parameter {quoted(name)}{advice}")
        elif name not in _KNOWN_TO_WRITES:
            raise invalid(f"There is no parameter {quoted(name)}{did_you_mean(name, _KNOWN_TO_WRITES)}")
        elif name in _NEED_A_VALUE and not value:
            raise invalid(f"The parameter {quoted(name)} has no value: give it one, or leave it out")
        elif name == "cas" and not request.path.startswith(_COMPARE_AND_SET):
            raise invalid("This route does not compare ?cas=. A job is guarded by EnforceIndex, in the body")


@lru_cache(256)  # every node's every fetch has the same few
def _advice_on_read(name: str) -> str:
    return did_you_mean(name, _NARROW_A_READ)
