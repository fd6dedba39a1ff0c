import asyncio
from collections import Counter

from corral.api.routes import jobs
from corral.web.pacer import RequestPacer
from support.api import eventually


class Turns:
    """Counts the turns of the event loop."""

    def __init__(self):
        self.number = 0
        self._tick()

    def _tick(self):
        self.number += 1
        self.next = asyncio.get_running_loop().call_soon(self._tick)


async def test_a_pacer_keeps_the_order_and_the_pace_and_skips_those_who_left():
    pacer, turns, passed = RequestPacer(3), Turns(), []

    async def enter(number):
        await pacer.enter()
        passed.append((number, turns.number))

    tasks = [asyncio.create_task(enter(number)) for number in range(20)]
    await asyncio.sleep(0)
    tasks[10].cancel()
    await asyncio.wait(tasks)
    turns.next.cancel()

    assert [number for number, _ in passed] == [*range(10), *range(11, 20)]
    assert max(Counter(turn for _, turn in passed).values()) == 3


async def test_the_queries_that_one_write_wakes_are_answered_a_few_in_each_turn(api, monkeypatch):
    waiting = [asyncio.create_task(api.call("GET", "jobs?index=1")) for _ in range(60)]
    await eventually(lambda: len(api.server.watchers) == 60)
    turns, answered, original = Turns(), Counter(), jobs.job_listing
    monkeypatch.setattr(jobs, "job_listing", lambda call: answered.update([turns.number]) or original(call))

    await api.run_job()
    await asyncio.gather(*waiting)
    turns.next.cancel()

    assert (answered.total(), max(answered.values())) == (60, 4)
