import pytest

from support.api import running_api


@pytest.fixture
async def api(tmp_path):
    async with running_api(tmp_path / "data") as running:
        yield running
