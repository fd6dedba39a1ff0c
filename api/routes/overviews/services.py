"""The services, each with how many of its instances pass their checks."""

from collections.abc import Callable

from aiohttp import web

from corral.api.call import Call
from corral.api.routes.overviews.paging import page
from corral.api.views.services import service_stub
from corral.fsm.services import ServiceKey
from corral.jobspec.decoding import Json

MOST_TAGS = 20


async def services(call: Call) -> web.Response:
    text, wanted = call.text("search").lower(), call.text("status")
    await call.catch_up()

    def row_of(key: ServiceKey) -> Callable[[], Json] | None:
        (namespace, name), instances = key, call.server.state.services.get(key, {}).values()
        if not (instances and call.lists(namespace) and text in f"{name}\n{namespace}".lower()):
            return None
        passing = sum(each.passing for each in instances)
        condition = "passing" if passing == len(instances) else "degraded" if passing else "failing"
        if wanted not in ("", condition):
            return None
        return lambda: {
            "Namespace": namespace,
            "Name": name,
            "Condition": condition,
            "Instances": len(instances),
            "Passing": passing,
            "Tags": service_stub(name, instances)["Tags"][:MOST_TAGS],
        }

    return await page(call, list(call.server.state.services), row_of)
