"""Memory bandwidth, by sysbench."""

import re
from collections.abc import Iterator

from corral.cli.metricset import Figure, Metric, Option

SCRIPT = """\
exec sysbench memory --time="$opt_seconds" --threads="$opt_threads" --memory-oper="$opt_operation" \\
    --memory-block-size="$opt_block_mb"M --memory-scope=local --memory-total-size=0 run
"""


def read(output: str) -> Iterator[Figure]:
    found = re.search(r"MiB transferred \(([0-9.]+) MiB/sec\)", output)
    if not found:
        raise ValueError("sysbench gave no rate")
    yield Figure("bandwidth", float(found[1]), "MiB/s")


METRIC = Metric(
    name="memory",
    family="system",
    summary="Memory bandwidth",
    script=SCRIPT,
    read=read,
    tools=["sysbench"],
    options=[
        Option("seconds", int, "How long it runs", 10, minimum=1),
        Option("threads", int, "Threads, each with a block of its own", 1, minimum=1, maximum=1024),
        Option("operation", str, "What is done to the block", "write", choices=["read", "write"]),
        Option(
            "block_mb",
            int,
            "A block that fits in the CPU's cache measures the cache",
            256,
            choices=[2**power for power in range(12)],
        ),
    ],
    sole_tenancy=True,
    memory_mb=lambda options: 64 + options["threads"] * (options["block_mb"] + 1),
)
