"""The OpenAPI description is true: schemathesis makes requests from it, and checks each answer against it."""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest
import schemathesis
from hypothesis import Phase, given
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from corral.api.openapi import shapes
from corral.api.openapi.document import describe, path_of
from corral.api.routes import absent
from corral.api.routes.table import ROUTES
from support.properties import seeded
from system.fuzz import samples
from system.fuzz.stage import ROOT_TOKEN, staged

SERVED = [each for each in ROUTES if each not in absent.ROUTES]
DOCUMENT = describe(SERVED)
NAMES = [f"{method.upper()} {path}" for path, methods in DOCUMENT["paths"].items() for method in methods]
# These never end, would dial a node, or would change the servers.
NOT_SENT = re.compile(
    r"/(stream|monitor|exec|action|tunnel|relay|disk)$|(PUT|DELETE) .*/(raft|snapshot|force-leave)"
)
CHECKS = [status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.fixture(scope="module")
def stage():
    """Its loop runs only within `run`. No provider of logins is dialled, whatever address is made up."""
    with asyncio.Runner() as runner, patch("corral.api.login.providers.aiohttp") as dialling:
        dialling.ClientSession.side_effect, dialling.ClientError = OSError("not dialled"), OSError
        stack = AsyncExitStack()
        stage = runner.run(stack.enter_async_context(staged()))
        stage.run = runner.run
        stage.schema = schemathesis.openapi.from_dict(runner.run(stage.api.get("openapi.json")))
        yield stage
        runner.run(stack.aclose())


def real_id(stage, path):
    """Gives the id of a record that the path can name."""
    named = {"job": "web", "var": "a/old", "node/pool": "spare", "namespace": "spare", "service": "web"}
    named |= {"node": samples.NODE_ID, "acl/policy": "ops", "acl/auth-method": "ci"}
    named |= {"evaluation": next(iter(stage.leader.state.evals.by_id))}
    kinds = {"allocation": "alloc", "volume/host": "volume", "acl/binding-rule": "rule"}
    noun = path.removeprefix("/v1/").partition("/{")[0]
    return named.get(noun) or stage.ids.get(f"@{kinds.get(noun, noun.removeprefix('acl/'))}", "none")


def send(stage, case):
    stage.run(stage.reset())
    headers = {"X-Nomad-Token": ROOT_TOKEN}
    reply = stage.run(asyncio.to_thread(case.call, base_url=stage.api.url, headers=headers))
    assert reply.status_code not in (405, 500) and b"has no route" not in reply.content, reply.content
    case.validate_response(reply, checks=CHECKS)
    return reply


@pytest.mark.parametrize("name", [each for each in NAMES if not NOT_SENT.search(each)])
def test_an_operation(stage, name):
    method, path = name.split()
    operation = stage.schema[path][method]
    ids = {each: real_id(stage, path) for each in re.findall(r"{(\w+)}", path)}
    if method == "GET" and name in shapes.ANSWERS:
        query = {"type": "host"} if path == "/v1/volumes" else {}
        assert send(stage, operation.Case(path_parameters=ids, query=query)).status_code == 200

    @seeded(4, phases=[Phase.generate])
    @given(operation.as_strategy(), st.booleans())
    def generated(case, is_of_a_real_record):
        case.query = {
            key: value for key, value in (case.query or {}).items() if key != "index"
        }  # it would wait
        case.headers = {}
        if is_of_a_real_record or not all(
            re.fullmatch(r"[\w%-]+", str(each)) for each in case.path_parameters.values()
        ):
            case.path_parameters = ids
        send(stage, case)

    generated()


def test_the_document_is_valid_and_has_each_route_once():
    schemathesis.openapi.from_dict(json.loads(json.dumps(DOCUMENT))).validate()
    operations = [each["operationId"] for methods in DOCUMENT["paths"].values() for each in methods.values()]

    assert len(set(operations)) == len(operations)
    assert {*shapes.PARAMETERS, *shapes.ANSWERS} <= set(NAMES)


def test_each_route_that_takes_a_body_says_which():
    for route in SERVED:
        sample = samples.SAMPLES.get(f"{route.method} {route.path.removeprefix('/v1/')}")
        if sample and any(isinstance(body, dict) for body in sample.bodies):
            assert "requestBody" in DOCUMENT["paths"][path_of(route)]["put"], route.path
