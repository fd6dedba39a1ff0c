"""Makes a mount namespace with only the paths that one sandbox is built from.

bubblewrap reads all of its namespace's mounts for each bind, and every task adds one to the node's. On a
stage it finds the same few however many tasks run. The stage confines nothing.
"""

import asyncio
import os
import stat
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from io import FileIO
from pathlib import Path

from corral.client.linux import kernel

_ROOT = Path("/tmp").resolve()  # covered only for the thread, once the paths are open


async def open_stage(paths: Collection[Path]) -> FileIO | None:
    """Returns the namespace, or None if this process may not mount, and so has added no mounts.

    Each path is where it is on the node, and /proc must be one.
    """
    thread = ThreadPoolExecutor(1)  # used once, since it ends up in the namespace
    building = thread.submit(_build, paths)
    thread.shutdown(wait=False)
    return await asyncio.wrap_future(building)


def _build(paths: Collection[Path]) -> FileIO | None:
    try:
        kernel.unshare_mounts()
    except PermissionError:
        return None
    with ExitStack() as stack:
        outermost = (each for each in paths if not any(parent in paths for parent in each.parents))
        sources = {path: stack.enter_context(kernel.opened(path.resolve())) for path in outermost}
        kernel.mount_tmpfs(_ROOT, "size=1m")
        kernel.make_unbindable(_ROOT)
        (_ROOT / "tmp").mkdir()  # where bubblewrap works
        for path, source in sources.items():
            place = _ROOT / path.relative_to("/")
            place.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(os.fstat(source).st_mode):
                place.mkdir(exist_ok=True)
            else:
                place.touch()
            kernel.bind(source, place)
    kernel.become_root(_ROOT)
    return FileIO("/proc/thread-self/ns/mnt")
