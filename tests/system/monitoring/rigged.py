"""The `corral` command with a stand-in for a GPU's driver. SIGUSR1 gives it a bug and a wrong clock."""

import signal
import sys
import time
from pathlib import Path

import pynvml
import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))

from corral.cli.main import main
from corral.server.archives.schedule import ScheduledSnapshots
from corral.server.io.clock import Clock
from support import nvml


def go_wrong(*_):
    Clock.time_ns = lambda _: time.time_ns() + 4 * 10**9
    ScheduledSnapshots._prune = lambda *_: 1 / 0


busy = pynvml.c_nvmlUtilization_t(gpu=40, memory=10)
nvml.install(pytest.MonkeyPatch(), nvml.gpu("GPU-a", UtilizationRates=busy))
signal.signal(signal.SIGUSR1, go_wrong)
main()
