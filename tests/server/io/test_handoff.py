import asyncio
import threading

from corral.server.io.handoff import HelperThread


def threads_named(name):
    return [each for each in threading.enumerate() if each.name == name]


async def test_work_that_ends_in_time_is_done_on_return_and_never_called_late():
    helper, done_on, late = HelperThread("helper"), [], []

    helper.start(lambda: done_on.append(threading.current_thread().name), 60, lambda: late.append(1))
    assert done_on == ["helper"]

    helper.start(lambda: None, 60, lambda: late.append(2))  # so the first is surely through
    await asyncio.sleep(0)
    assert late == []


async def test_work_that_outlasts_the_wait_is_reported_on_the_loop():
    helper, may_end, ended_on = HelperThread("helper"), threading.Event(), asyncio.Future()

    helper.start(may_end.wait, 0.001, lambda: ended_on.set_result(threading.current_thread()))
    await asyncio.sleep(0.01)
    assert not ended_on.done()
    may_end.set()

    assert await ended_on is threading.current_thread()


async def test_no_end_is_missed_however_near_to_the_end_of_the_wait_it_comes():
    helper = HelperThread("helper")
    for number in range(2000):
        done, told = [], asyncio.Event()
        helper.start(lambda done=done: done.append(True), number % 50 * 1e-6, told.set)
        if not done:
            async with asyncio.timeout(60):
                await told.wait()
        assert done == [True]


def test_the_thread_outlives_a_loop_that_closes_first_and_ends_with_its_owner():
    may_end, done = threading.Event(), []

    async def start(helper, work, patience_s):
        helper.start(work, patience_s, lambda: None)

    helper = HelperThread("short-lived")
    [thread] = threads_named("short-lived")
    asyncio.run(start(helper, may_end.wait, 0))
    may_end.set()
    asyncio.run(start(helper, lambda helper=helper: done.append(True), 60))
    assert done

    del helper
    thread.join(60)
    assert not thread.is_alive()
