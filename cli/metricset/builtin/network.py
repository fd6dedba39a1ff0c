"""TCP throughput from the launcher to each worker in turn, by iperf3."""

import json
import re
from collections.abc import Iterator

from corral.cli.metricset import Figure, Metric, Option

# Workers may share an address, so each has its own port.
WORKER_SCRIPT = """\
exec iperf3 --server --bind "$METRIC_ADDRESS" --port $((opt_port + NOMAD_ALLOC_INDEX))
"""

# With --json some releases exit 0 after an error, so the report decides.
SCRIPT = """\
measure() {
    give_up=$(($(date +%s) + opt_connect_seconds))
    while :; do
        report=$(iperf3 --client "$1" --port "$2" --bind "$METRIC_ADDRESS" --connect-timeout 2000 \\
            --time "$opt_seconds" --parallel "$opt_streams" --interval 0 --json)
        error=$(printf '%s\\n' "$report" | sed -n 's/^[[:space:]]*"error":[[:space:]]*//p')
        case $error in
            "") return ;;
            # The worker may not have started yet.
            *"unable to connect"* | *"unable to send control"*) [ "$(date +%s)" -lt "$give_up" ] || break ;;
            *) break ;;
        esac
        sleep 0.2
    done
    echo "iperf3 to $1, port $2: $error" >&2
    exit 1
}

index=0
for address in $METRIC_WORKERS; do
    measure "$address" $((opt_port + index))
    printf 'worker %s\\n%s\\n' "$index" "$report"
    index=$((index + 1))
done
"""


def read(output: str) -> Iterator[Figure]:
    headings = list(re.finditer(r"^worker (\d+)\n", output, re.MULTILINE))
    if not headings:
        raise ValueError("iperf3 gave no report")
    for heading in headings:
        report, _ = json.JSONDecoder().raw_decode(output, heading.end())
        totals, worker = report["end"], int(heading[1])
        yield Figure("throughput", totals["sum_received"]["bits_per_second"] / 1e6, "Mbit/s", worker)
        yield Figure("retransmits", totals["sum_sent"]["retransmits"], "segments", worker)


METRIC = Metric(
    name="network",
    family="network",
    summary="TCP throughput from one member to each of the others",
    script=SCRIPT,
    worker_script=WORKER_SCRIPT,
    read=read,
    tools=["iperf3"],
    options=[
        Option("seconds", int, "How long it sends to each worker", 10, minimum=1, maximum=86400),
        Option("streams", int, "Parallel connections", 1, minimum=1, maximum=128),
        Option("port", int, "Worker N listens on this port plus N", 15201, minimum=1, maximum=65535),
        Option("connect_seconds", int, "How long it waits for a worker to listen", 60, minimum=1),
    ],
    sole_tenancy=True,
    memory_mb=lambda options: 128 + 8 * options["streams"],
)
