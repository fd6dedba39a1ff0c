"""Derives the OpenAPI document from routes."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterable
from functools import cache

import msgspec
from aiohttp import web

from corral import __version__
from corral.api.call import Call, Filtering, Handler, Permission
from corral.api.openapi import shapes
from corral.api.openapi.bodies import BODIES
from corral.jobspec.decoding import Json
from corral.web.headers import TOKEN_HEADER
from corral.web.replies import JSON
from corral.web.router import ANY_METHOD, ID, ID_WITH_SLASHES, Route

ApiRoute = Route[Call, Permission]

_ABOUT = (
    "Keys match in any case, and `null` means the default. Durations are nanoseconds. POST works wherever "
    "PUT does. An answer may have more keys than are listed."
)
# The router takes what stands before the last word for the id.
_SPELT_OUT = {"/tag": "/versions/{name}/tag", "/force": "/periodic/force"}
_TYPES = {"?": {"type": "boolean"}, "#": {"type": "integer", "minimum": 0}}
_TEXT = {"type": "string"}
_ERROR = {"description": "A refusal, and its cause.", "content": {"text/plain": {"schema": _TEXT}, JSON: {}}}


def serving(routes: Callable[[], Iterable[ApiRoute]]) -> Handler:
    encoded = cache(lambda: msgspec.json.encode(describe(routes())))

    async def get_description(_call: Call) -> web.Response:
        """This description."""
        return web.Response(body=await asyncio.to_thread(encoded), content_type=JSON)

    return get_description


def describe(routes: Iterable[ApiRoute]) -> Json:
    """Describes all but the web page's own routes, which may change with it."""
    public = [
        each
        for each in routes
        if each.method != ANY_METHOD and each.path.startswith(("/v1/", "/.")) and "/ui/" not in each.path
    ]
    types = list(dict.fromkeys([*BODIES.values(), *shapes.ANSWERS.values()]))
    found, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas, paths = dict(zip(types, found, strict=True)), dict[str, Json]()
    for route in public:
        paths.setdefault(path_of(route), {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "corral", "version": __version__, "description": _ABOUT},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER}},
        },
    }


def path_of(route: ApiRoute) -> str:
    before, slash, last = route.path.replace(ID_WITH_SLASHES, ID).rpartition("/")
    return before + _SPELT_OUT.get(slash + last, slash + last)


def _operation(route: ApiRoute, schemas: dict[object, Json]) -> Json:
    path, permission = path_of(route), route.permission
    name = f"{route.method} {path}"
    answer = schemas.get(shapes.ANSWERS.get(name))
    operation: Json = {
        "operationId": "_".join(re.findall(r"[a-z]+", name.lower().replace("/v1/", "/"))),
        "tags": [path.removeprefix("/v1").split("/")[1].removesuffix("s")],
        "parameters": [
            *(
                {"name": each, "in": "path", "required": True, "schema": _TEXT}
                for each in re.findall(r"{(\w+)}", path)
            ),
            *map(_query_parameter, dict.fromkeys(_query_of(route, name).split())),
        ],
        "responses": {
            "2XX": {"description": "It was done."}
            | ({"content": {JSON: {"schema": answer}}} if answer else {}),
            "4XX": _ERROR,
            "5XX": _ERROR,
        },
    }
    if not isinstance(route.handler, Filtering) and (summary := inspect.getdoc(route.handler)):
        operation["summary"] = summary.partition("\n")[0]
    if permission.takes_token:
        operation["security"] = [{"token": []}, {}]
    if permission.capabilities:
        operation["description"] = f"With ACLs, it needs {' or '.join(permission.capabilities)}."
    if route.method == "PUT" and (body := BODIES.get(route.handler)):
        operation["requestBody"] = {"content": {JSON: {"schema": schemas[body]}}}
    return operation


def _query_of(route: ApiRoute, name: str) -> str:
    is_read = isinstance(route.handler, Filtering)
    return " ".join(
        [
            "namespace" * bool(route.permission.capabilities),
            shapes.OF_READS * is_read,
            shapes.OF_LISTS * (is_read and "{" not in name and name.endswith("s")),
            shapes.PARAMETERS.get(name, ""),
        ]
    )


def _query_parameter(word: str) -> Json:
    return {"name": word.rstrip("?#"), "in": "query", "schema": _TYPES.get(word[-1], _TEXT)}
