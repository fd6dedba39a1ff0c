"""A command of the user's own."""

import re
from collections.abc import Iterator

from corral.cli.metricset import Figure, Metric, Option

_FIGURE = re.compile(r"figure\s+(\S+)\s+([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)(?:\s+(.*))?")


def read(output: str) -> Iterator[Figure]:
    for line in output.splitlines():
        if found := _FIGURE.fullmatch(line.strip()):
            yield Figure(found[1], float(found[2]), found[3] or "")
        elif line.startswith("figure "):
            raise ValueError(f'"{line[:80]}" is not "figure NAME NUMBER [UNIT]"')


METRIC = Metric(
    name="command",
    family="proxyapp",
    summary='Your own command. Each line "figure NAME NUMBER [UNIT]" that it prints is a result',
    script='exec /bin/sh -c "$opt_command"\n',
    read=read,
    options=[Option("command", str, "What /bin/sh runs on each member")],
)
