"""`corral var import`, with a second corral in Nomad's place. The suite of compatibility has the real one."""

import asyncio

import pytest
from click.testing import CliRunner

from corral.api.call import AccessSettings
from corral.cli.main import main
from corral.sdk import Client
from support.api import running_api

ONLY_A = 'namespace "default" {\nvariables {\npath "a" { capabilities = ["read"] }\n}\n}'


@pytest.fixture
async def source(tmp_path_factory):
    async with running_api(tmp_path_factory.mktemp("source"), access=AccessSettings(acl=True)) as running:
        yield running


def fill(url, root):
    """Stores two variables, and returns a token that sees one."""
    client = Client(url, token=root)
    for path in "ab":
        client.variables.put(path, {"k": "v"})
    client.request("PUT", "/v1/acl/policy/a", {"Rules": ONLY_A})
    client.request("PUT", "/v1/acl/policy/anonymous", {"Rules": ONLY_A.replace('"a"', '"none"')})
    return client.request("PUT", "/v1/acl/token", {"Type": "client", "Policies": ["a"]})["SecretID"]


async def copy(source, target, token=""):
    words = ["var", "import", "--from", source.url, "--address", target.url, "--token-file", "-"]
    return await asyncio.to_thread(CliRunner().invoke, main, words, token)


async def test_a_token_that_may_not_see_all_is_not_taken_for_a_whole_copy(api, source):
    root = (await source.put("acl/bootstrap", {}))["SecretID"]
    limited = await asyncio.to_thread(fill, source.url, root)

    runs = [await copy(source, api, token) for token in ("", limited, root)]

    assert [(each.exit_code, "may have more" in each.output) for each in runs] == [
        (1, True),
        (0, True),
        (0, False),
    ]
    assert [each["Path"] for each in await api.get("vars")] == ["a", "b"]


async def test_a_cluster_without_acls_hides_nothing(api, tmp_path_factory):
    async with running_api(tmp_path_factory.mktemp("open")) as source:
        done = await copy(source, api)

    assert (done.exit_code, done.output) == (0, "Nomad lists no variables.\n")


async def test_a_cluster_is_not_copied_onto_itself(api):
    done = await copy(api, api)

    assert done.exit_code == 2 and "--from names Nomad" in done.output
