import pytest_asyncio

from support.page_site import running_site


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def new_team(tmp_path_factory):
    async with running_site(tmp_path_factory.mktemp("site")) as make:
        yield make


@pytest_asyncio.fixture(loop_scope="module")
async def team(new_team):
    return await new_team()
