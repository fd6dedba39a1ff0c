"""`corral replay`"""

import csv
import gzip
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from corral.cli.show.replay import summary
from corral.cli.terminal import is_terminal, reporting, say
from corral.cli.verbs import pairs
from corral.config.wording import did_you_mean, quoted
from corral.fsm.records.namespace import DEFAULT_NAMESPACE, Share
from corral.server.replay.player import play
from corral.server.replay.swf import TraceJob, read_trace

_TEAMS: dict[str, Callable[[TraceJob], str]] = {
    "none": lambda _: DEFAULT_NAMESPACE,
    "user": lambda job: f"user{job.user}",
    "group": lambda job: f"group{job.group}",
}


def _per_team(name: str, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        f"--{name}", multiple=True, metavar="TEAM=N", help=f"{what}. TEAM may be `*`, for the rest."
    )


@click.command()
@click.argument("trace_file", metavar="TRACE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--starts",
    type=click.Path(dir_okay=False, readable=False, writable=True, allow_dash=True),
    metavar="OUT.csv",
    help="Write each job's start there.",
)
@click.option(
    "--processors", type=click.IntRange(1), metavar="N", help="The machine's size, if not the trace's own."
)
@click.option(
    "--teams", type=click.Choice(list(_TEAMS)), default="none", help="Make a team of each, as in user12."
)
@_per_team("weight", "A team's weight")
@_per_team("guarantee", "The processors that a team is guaranteed")
@_per_team("limit", "The most processors that a team may hold")
def replay(
    trace_file: Path, starts: str | None, processors: int | None, teams: str, **policy: Sequence[str]
) -> None:
    """Play a history of jobs through the scheduler and its queue, and show the waits and the use.

    TRACE is in the Standard Workload Format, and is gzipped if it ends in .gz. No cluster is needed.
    """
    if starts and starts != "-" and not (Path(starts).exists() or os.access(Path(starts).parent, os.W_OK)):
        raise click.UsageError(f"--starts: the folder of {quoted(starts)} is missing, or cannot be written")
    if starts and starts != "-" and Path(starts).exists() and trace_file.samefile(starts):
        raise click.UsageError(f"--starts: {quoted(starts)} is the trace, and would be written over")
    opener = gzip.open if trace_file.suffix == ".gz" else open
    with (
        reporting(ValueError, OSError, EOFError, zlib.error, about=trace_file),
        opener(trace_file, "rt", encoding="utf-8-sig", errors="replace") as lines,
    ):
        trace = read_trace(lines, processors or 0)
    team_of = _TEAMS[teams]
    shares = _shares(set(map(team_of, trace.jobs)), {name: pairs(words) for name, words in policy.items()})
    bar: Any = click.progressbar(
        length=len(trace.jobs), file=sys.stderr, hidden=not is_terminal(err=True), update_min_steps=100
    )
    with bar:
        started = play(trace, team_of, shares, lambda: bar.update(1))
    if starts:  # opened only now, so that a mistake or Ctrl-C spares an earlier result
        rows = sorted((job.id, round(start_s)) for job, start_s in started.items())
        with reporting(OSError, about=starts), click.open_file(starts, "w") as out:
            csv.writer(out, lineterminator="\n").writerows([("job", "start"), *rows])
    say(*summary(trace, started, team_of))


def _shares(teams: set[str], policy: dict[str, dict[str, str]]) -> dict[str, Share]:
    for name in sorted({name for values in policy.values() for name in values} - teams - {"*"}):
        raise click.UsageError(
            f"the trace has no team {quoted(name)}{did_you_mean(name, teams) or '; see --teams'}"
        )

    def share_of(team: str) -> Share:
        own = {kind: values.get(team, values.get("*")) for kind, values in policy.items()}
        bounds = {"Guaranteed": own["guarantee"], "Limit": own["limit"]}
        fields = {name: {"CPU": count} for name, count in bounds.items() if count is not None}
        weight = 1 if own["weight"] is None else own["weight"]
        share = msgspec.convert({"Weight": weight, **fields}, Share, strict=False)
        if len(fields) == len(bounds) and share.guaranteed["CPU"] > share.limit["CPU"]:
            raise click.UsageError(f"the guarantee of {quoted(team)} is more than its limit")
        return share

    try:
        return {team: share_of(team) for team in sorted(teams)}
    except msgspec.ValidationError:
        raise click.UsageError(
            "a weight is a number above 0, and a guarantee or a limit is a number of processors"
        ) from None
