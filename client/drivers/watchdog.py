"""One small process that kills the agent's tasks if the agent dies without doing so.

The servers move a dead node's work elsewhere, so tasks left running would run twice. The agent
writes `+GROUP` and `-GROUP` to this process as tasks come and go. However the agent dies, the
kernel closes that pipe.
"""

import contextlib
import os
import signal
import subprocess
import sys


class Watchdog:
    def __init__(self) -> None:
        # -I -S: the standard library alone, which starts quickest. No environment, so none of the keys.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            bufsize=0,
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            start_new_session=True,
        )

    def guard(self, group: int) -> None:
        self._tell(f"+{group}\n")

    def release(self, group: int) -> None:
        self._tell(f"-{group}\n")

    def close(self) -> None:
        self._process.communicate()

    def _tell(self, line: str) -> None:
        assert self._process.stdin is not None
        # If it was killed, the agent's next start still ends whatever is left.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(line.encode())


def _stand_guard() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    _stand_guard()
