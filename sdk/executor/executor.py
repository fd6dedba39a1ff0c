"""The executor that users see."""

import atexit
import concurrent.futures
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from itertools import chain, islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from corral.sdk.client import Client
from corral.sdk.executor import runner
from corral.sdk.executor.dispatcher import Dispatcher
from corral.sdk.executor.job import JobWriter, command
from corral.sdk.one_off.job import Request
from corral.sdk.one_off.site import choose_site, own_account

P = ParamSpec("P")
T = TypeVar("T")

_DRIVERS = {"exec": False, "raw_exec": False, "docker": True, "podman": True}  # and if each takes an image


class Executor(concurrent.futures.Executor):
    """Runs each call as a batch job with these resources. See docs/guide/python-client.md."""

    def __init__(
        self,
        client: Client | None = None,
        *,
        cores: int | None = None,
        memory_mb: int = 1024,
        gpus: float | None = None,
        time_limit_s: float | None = None,
        namespace: str | None = None,
        image: str = "",
        driver: str = "",
        python: str | os.PathLike[str] = "",
        env: Mapping[str, str] = {},
        user: str | None = None,
        pool: str = "",
        priority: int = 50,
        name: str = "call",
        max_workers: int = 256,
    ) -> None:
        """`max_workers` is how many calls may be on the cluster at once, whether they queue or run."""
        _check_amounts(gpus, time_limit_s, cores=cores, memory_mb=memory_mb, max_workers=max_workers)
        if driver and _DRIVERS.get(driver) != bool(image):
            raise ValueError("driver must be exec or raw_exec, or with an image docker or podman")
        client = client or Client()
        client = client.in_namespace(namespace or client.namespace)
        request = Request(
            argv=command(os.fspath(python), has_image=bool(image)),
            name=name,
            cores=cores,
            memory_mb=memory_mb,
            gpus=gpus,
            time_s=time_limit_s,
            image=image,
            env=dict(env),
            directory=os.getcwd(),
            user=own_account(client) if user is None else user,
            pool=pool,
            priority=priority,
        )
        site = choose_site(client, request.directory, pool, driver, has_image=bool(image))
        self._dispatcher = Dispatcher(client, JobWriter(request, site), max_workers)
        atexit.register(self.shutdown)  # as with Python's own executors, the program waits for its calls

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Pickles the call now, and so raises at once if that fails or makes more than the limit."""
        packed = runner.pack((fn, args, kwargs), "a function and its arguments", runner.MAX_CALL_MB)
        return self._dispatcher.add(packed)

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], chunksize: int = 1, **options: Any
    ) -> Iterator[T]:
        """Makes one job of each `chunksize` calls. The other options are those of any executor."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(calls, chunksize)), [])
        return chain.from_iterable(
            super().map(lambda chunk: [fn(*args) for args in chunk], chunks, **options)
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. Ctrl-C while it waits stops them all."""
        self._dispatcher.close(cancel=cancel_futures)
        if wait:
            try:
                self._dispatcher.join()
            except KeyboardInterrupt:
                self._dispatcher.close(abort=True)
                self._dispatcher.join()
                raise
            finally:
                atexit.unregister(self.shutdown)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._dispatcher.close(abort=isinstance(error, KeyboardInterrupt))
        self.shutdown()


def _check_amounts(gpus: float | None, time_limit_s: float | None, **counts: int | None) -> None:
    for name, value in counts.items():
        if value is not None and not (isinstance(value, int) and value > 0):
            raise ValueError(f"{name} must be a whole number above 0, and not {value!r}")
    if gpus is not None and not (0 <= gpus < 1 or (gpus >= 1 and gpus % 1 == 0)):
        raise ValueError(f"gpus must be a whole number or a fraction of one GPU, and not {gpus!r}")
    if time_limit_s is not None and not 0 < time_limit_s < 2**33:
        raise ValueError(f"time_limit_s must be a number of seconds above 0, and not {time_limit_s!r}")
