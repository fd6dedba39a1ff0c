"""`corral usage`"""

import csv
import io
from collections.abc import Iterator, Sequence
from datetime import datetime

import click

from corral.cli.show.queue import span
from corral.cli.show.tables import Columns, Json, table
from corral.cli.verbs import CommandOutput, reads
from corral.sdk import Client

_NAMES: dict[str, Columns] = {
    "team": {"Namespace": "Namespace"},
    "user": {"Namespace": "Namespace", "User": "User"},
    "job": {"Namespace": "Namespace", "User": "User", "Job": lambda each: each["JobID"] or "(older jobs)"},
}
_FIGURES: Columns = {
    "Allocations": "Allocations",
    "CPU-hours": lambda each: f"{each['CPUHours']:,.2f}",
    "GPU-hours": lambda each: f"{each['GPUHours']:,.2f}",
    "Mean wait": lambda each: span(_mean_wait_s(each) * 1e9),
    "Longest wait": lambda each: span(each["LongestWaitSeconds"] * 1e9),
    "Peak memory": lambda each: f"{each['PeakMemoryMB']:,} MB" if each["PeakMemoryMB"] else "",
    "Ended with": lambda each: _endings(each),
}
_CSV_HEADINGS = (
    *("namespace", "user", "job", "allocations", "cpu_hours", "gpu_hours"),
    *("mean_wait_seconds", "longest_wait_seconds", "peak_memory_mb", "ended_with"),
)
_DATE = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option(
    "--by", type=click.Choice(list(_NAMES)), default="team", show_default=True, help="What a line sums."
)
@click.option("--since", type=_DATE, metavar="YYYY-MM-DD", help="The first day to count, in UTC.")
@click.option("--until", type=_DATE, metavar="YYYY-MM-DD", help="The last day to count.")
@click.option("--user", metavar="NAME", help="Only the jobs that this user submitted.")
@click.option("--job", metavar="ID", help="Only this job, with its launches and dispatches.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@reads
def usage(
    api: Client,
    by: str,
    since: datetime | None,
    until: datetime | None,
    user: str | None,
    job: str | None,
    as_csv: bool,
) -> CommandOutput:
    """Sum the waits, CPU-hours, GPU-hours, peak memory and exit codes of past and running work.

    For all teams, add --namespace '*'.
    """
    if as_csv and click.get_current_context().params["as_json"]:
        raise click.UsageError("give --csv or --json, not both")
    asked = {
        "by": by,
        "since": since and since.date(),
        "until": until and until.date(),
        "user": user,
        "job": job,
    }
    rows = api.request("GET", "/v1/usage", **{name: str(each) for name, each in asked.items() if each})
    shown = table(rows, {**_NAMES[by], **_FIGURES}, empty="Nothing has run.")
    return CommandOutput(rows, _as_csv(rows) if as_csv else shown)


def _mean_wait_s(row: Json) -> float:
    return float(row["WaitedSeconds"] / row["Waits"]) if row["Waits"] else 0


def _endings(row: Json) -> str:
    by_count = sorted(row["Endings"].items(), key=lambda each: (-each[1], each[0]))
    return ", ".join(f"{'exit ' * ending.isdigit()}{ending} ({count})" for ending, count in by_count)


def _as_csv(rows: Sequence[Json]) -> Iterator[str]:
    for cells in (_CSV_HEADINGS, *map(_csv_cells, rows)):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(cells)
        yield line.getvalue()


def _csv_cells(row: Json) -> Sequence[object]:
    names = (_as_text(row[each]) for each in ("Namespace", "User", "JobID"))
    figures = row["CPUHours"], row["GPUHours"], _mean_wait_s(row), row["LongestWaitSeconds"]
    return (
        *names,
        row["Allocations"],
        *(f"{each:.4f}" for each in figures),
        row["PeakMemoryMB"],
        _endings(row),
    )


def _as_text(name: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
