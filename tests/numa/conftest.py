import pytest

from corral.server.scheduler.numa import exact


@pytest.fixture(autouse=True)
def _unhurried_solver(monkeypatch):
    """What is placed must not depend on how busy the machine that runs the tests is."""
    monkeypatch.setattr(exact, "MAX_SECONDS", 60.0)
