"""The CPU time and memory of an application's processes, from /proc."""

from collections.abc import Iterator

from corral.cli.metricset import Figure, Metric, Option

# The application is whatever descends from its task's first process, or is in that process's session.
# A parent takes over the CPU time of each child that it reaps, so one that lived between two samples counts.
SCRIPT = r"""export LC_ALL=C
tick=$(getconf CLK_TCK) page=$(getconf PAGESIZE)

# Reads /proc/uptime and then stat lines. Prints seconds, CPU seconds, processes and resident bytes.
sample() {
    awk -v root="$METRIC_APPLICATION_PID" -v tick="$tick" -v page="$page" '
        NR == 1 { now = $1; next }
        {
            pid = $1
            sub(/^.*\) /, "")  # the name may hold spaces
            state[pid] = $1; parent[pid] = $2; session[pid] = $4
            ticks[pid] = $12 + $13 + $14 + $15; born[pid] = $20; pages[pid] = $22
        }
        END {
            if (!(root in born)) exit
            for (pid in born) {
                up = pid
                for (steps = 0; steps < NR && (up in born) && up != root && session[up] != root; steps++)
                    up = parent[up]
                if (!(up in born) || (up != root && session[up] != root)) continue
                used += ticks[pid]
                if (pid != root && state[pid] != "Z") { count++; resident += pages[pid] }
            }
            printf "%.2f %.2f %d %.0f\n", now - born[root] / tick, used / tick, count, resident * page
        }'
}

running() { [ -d "/proc/$METRIC_APPLICATION_PID" ] && [ ! -s "$METRIC_APPLICATION_END" ]; }

# The interval is slept in equal naps of at most 0.1 s, so that the end is noticed within one.
naps=$(awk -v whole="$opt_interval_seconds" 'BEGIN { print int(whole * 10 + 0.999) }')
nap=$(awk -v whole="$opt_interval_seconds" -v naps="$naps" 'BEGIN { print whole / naps }')
taken=0
while running; do
    if [ $((taken % naps)) = 0 ]; then cat /proc/uptime /proc/[0-9]*/stat 2>/dev/null | sample; fi
    sleep "$nap"
    taken=$((taken + 1))
done
if [ -s "$METRIC_APPLICATION_END" ]; then sample <"$METRIC_APPLICATION_END"; fi
"""


def read(output: str) -> Iterator[Figure]:
    samples = [[float(field) for field in line.split()] for line in output.splitlines()]
    if not samples:
        raise ValueError("there is no sample")
    elapsed_s, cpu_s, processes, resident_bytes = zip(*samples, strict=True)
    yield Figure("elapsed", elapsed_s[-1], "s")
    # The closing sample lacks any process that was left running.
    yield Figure("cpu time", max(cpu_s[-2:]), "s")
    if any(processes):  # else it ended before the first look
        yield Figure("peak memory", max(resident_bytes) / 2**20, "MiB")
        yield Figure("peak processes", max(processes))


METRIC = Metric(
    name="monitor",
    family="performance",
    summary="CPU time, memory and processes of other metrics, while they run",
    script=SCRIPT,
    read=read,
    tools=["awk", "getconf"],
    options=[Option("interval_seconds", float, "Time between samples", 1.0, minimum=0.05, maximum=60)],
    memory_mb=64,
    monitor=True,
)
