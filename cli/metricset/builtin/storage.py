"""Storage throughput and latency, by fio."""

import json
from collections.abc import Iterator

from corral.cli.metricset import Figure, Metric, Option

# It changes directory because fio would split a path at each colon.
SCRIPT = """\
cd -- "$opt_directory" >/dev/null || exit
file=corral-fio-$NOMAD_ALLOC_ID
trap 'rm -f "$file"' EXIT
trap 'exit 130' INT
if "$opt_direct"; then direct=1; else direct=0; fi
fio --name=storage --filename="$file" --size="$opt_size_mb"m --rw="$opt_pattern" --bs="$opt_block_kb"k \\
    --ioengine=libaio --iodepth="$opt_depth" --direct="$direct" --time_based --runtime="$opt_seconds" \\
    --output-format=json
"""


def read(output: str) -> Iterator[Figure]:
    # fio puts its notices around the report, on the same stream.
    report, _ = json.JSONDecoder().raw_decode(output, max(output.find("{"), 0))
    [job] = report["jobs"]
    for direction in ("read", "write"):
        if (done := job[direction])["total_ios"]:
            yield Figure(f"{direction} rate", done["iops"], "IOPS")
            yield Figure(f"{direction} bandwidth", done["bw_bytes"] / 2**20, "MiB/s")
            yield Figure(f"{direction} mean latency", done["lat_ns"]["mean"] / 1000, "us")


METRIC = Metric(
    name="storage",
    family="storage",
    summary="Storage throughput and latency, on a scratch file",
    script=SCRIPT,
    read=read,
    tools=["fio"],
    options=[
        Option("seconds", int, "How long it runs", 10, minimum=1),
        Option("directory", str, "Where the file goes. The default is the task's own directory", "."),
        Option("size_mb", int, "The size of the file", 256, minimum=1),
        Option(
            "pattern",
            str,
            "The kind of access",
            "randrw",
            choices=["read", "write", "readwrite", "randread", "randwrite", "randrw"],
        ),
        Option("block_kb", int, "The size of a request", 4, minimum=1, maximum=65536),
        Option("depth", int, "Requests in flight", 16, minimum=1, maximum=1024),
        Option("direct", bool, "Bypass the page cache", True),
    ],
    sole_tenancy=True,
    memory_mb=lambda options: 256 + options["depth"] * options["block_kb"] // 1024,
)
