"""Before version 5, podman never says that a container ran out of memory. The kernel does."""

import os
from contextlib import suppress


def names_as_out_of_memory(container_id: str) -> bool:
    """False if the agent may not read the kernel's log, or the line has left it."""
    with suppress(OSError):  # also how the end is reached
        descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        try:
            while record := os.read(descriptor, 8192):
                # The line gives the victim's cgroup, and engines name that after the container.
                if b";oom-kill:" in record and container_id.encode() in record:
                    return True
        finally:
            os.close(descriptor)
    return False
