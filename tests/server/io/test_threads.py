import asyncio

from corral.server.io import threads
from corral.server.io.threads import giving_way


async def test_the_loop_has_a_turn_between_the_slices_of_a_thread(monkeypatch):
    monkeypatch.setattr(threads, "SLICE_S", 0)
    loop, happened = asyncio.get_running_loop(), []

    def work(items):
        for item in items:
            happened.append(("thread", item))
            loop.call_soon_threadsafe(happened.append, ("loop", item))

    await asyncio.to_thread(work, giving_way(range(50)))

    assert happened == [(who, item) for item in range(50) for who in ("thread", "loop")]


async def test_the_loop_can_read_them_itself(monkeypatch):
    monkeypatch.setattr(threads, "SLICE_S", 0)
    monkeypatch.delattr(threads, "_PATIENCE_S")  # so that a wait fails

    assert list(giving_way(range(3))) == [0, 1, 2]
