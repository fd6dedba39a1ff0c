import pytest

from support.guarded import guarded_api


@pytest.fixture
async def root(tmp_path):
    async with guarded_api(tmp_path / "data") as caller:
        yield caller
