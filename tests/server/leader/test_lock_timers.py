import asyncio

from corral.fsm.commands import AcquireLock, ExpireLock, RenewLock
from corral.fsm.records.base import SECOND
from corral.fsm.records.variable import Lock, Variable
from support.leading import Leading
from support.virtual_time import virtual_time

KEY = "default", "leader"


def acquire(holder):
    return AcquireLock(Variable(*KEY), Lock(*KEY, holder, ttl=10 * SECOND, lock_delay=5 * SECOND))


async def is_freed_after(leading, seconds):
    await asyncio.sleep(seconds - 0.1)
    was_held = KEY in leading.state.locks
    await asyncio.sleep(0.2)
    return was_held and KEY not in leading.state.locks


@virtual_time
async def test_a_lock_is_freed_its_ttl_and_its_delay_after_the_last_renewal():
    async with Leading() as leading:
        leading.do(acquire("a"))
        for _ in range(5):
            await asyncio.sleep(9)
            leading.do(RenewLock(KEY, "a"))

        assert await is_freed_after(leading, 15)
        assert [type(each) for each in leading.proposed] == [ExpireLock]
        leading.do(acquire("b"))


@virtual_time
async def test_a_new_leader_gives_the_holder_its_whole_time_again():
    async with Leading() as leading:
        leading.do(acquire("a"))
        await asyncio.sleep(14)
        await leading.elect()

        assert await is_freed_after(leading, 15)


@virtual_time
async def test_an_expiry_that_a_renewal_has_overtaken_frees_nothing():
    async with Leading() as leading:
        expiry = ExpireLock(KEY, leading.do(acquire("a")).index)
        leading.do(RenewLock(KEY, "a"))

        leading.do(expiry)

        assert leading.attempt(acquire("b")).kind == "conflict"
