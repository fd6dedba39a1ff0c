"""Runs a test on virtual time."""

import asyncio
import functools

from corral.server.io.virtual_time import VirtualLoop


def virtual_time(test):
    """Run an async test on a VirtualLoop. An exception in any callback or task fails it."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        errors = []
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.get_loop().set_exception_handler(lambda _loop, context: errors.append(context))
            result = runner.run(test(*args, **kwargs))
        if errors:
            raise errors[0].get("exception") or AssertionError(errors[0]["message"])
        return result

    return run
