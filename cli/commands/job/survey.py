"""Judges many job files at once, as a new cluster would, and sums up what stands in their way."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click
import msgspec

from corral.cli.show.tables import Json, count, heading, table
from corral.cli.terminal import Line, Styled
from corral.cli.verbs import CommandOutput, text_of
from corral.fsm.commands import Refused
from corral.jobspec.submission import read_submission

_ENDINGS = (".nomad", ".hcl", ".json")
_HCL_JOB = re.compile(r"""(^|\*/)[ \t]*job\s*("|[\w-]*\s*\{)""", re.MULTILINE)
_JSON_JOB = re.compile(r'"(job|taskgroups)"\s*:', re.IGNORECASE)
_PLACE = re.compile(r"line \d+(, column \d+)?: ")
_FIELD = re.compile(r"Job\b.*?(\w*)(?:\[[^]]*\])*: ")


class Verdict(msgspec.Struct, rename="pascal"):
    file: str
    skipped: bool = False
    errors: list[str] = []
    warnings: list[str] = []


def survey(names: Sequence[str], read: Callable[[str], Json]) -> CommandOutput:
    """Judges files and folders. `read` returns a file's job, or raises ClickException."""
    files = {os.path.normpath(file): None for name in names for file in _files_in(name)}
    verdicts = [_judged(file, read) for file in files]
    if all(each.skipped for each in verdicts):
        raise click.ClickException(f"found no job file (*{', *'.join(_ENDINGS)}) in {', '.join(names)}")
    causes = Counter(cause for each in verdicts for cause in dict.fromkeys(map(_cause, each.errors)))
    data = {"Files": msgspec.to_builtins(verdicts), "Causes": dict(causes.most_common())}
    return CommandOutput(data, _lines(verdicts, causes), 1 if causes else 0)


def _files_in(name: str) -> Iterator[str]:
    """Yields a file itself, or those in a folder that may hold a job. Hidden ones are passed over."""
    if not Path(name).is_dir():
        yield name
        return
    unreadable: list[OSError] = []
    entered: set[str] = set()
    for folder, folders, files in os.walk(name, onerror=unreadable.append, followlinks=True):
        if (real := os.path.realpath(folder)) in entered:  # by another link, which may be a loop
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        for path in (Path(folder, each) for each in sorted(files) if not each.startswith(".")):
            is_broken_link = not os.path.exists(path)
            if path.suffix in _ENDINGS and (is_broken_link or path.is_file()):
                yield str(path)
    yield from (error.filename for error in unreadable)  # to be reported, and not taken for empty


def _judged(file: str, read: Callable[[str], Json]) -> Verdict:
    try:
        if file != "-" and ".nomad" not in Path(file).suffixes[-2:] and not _may_be_job(text_of(file)):
            return Verdict(file, skipped=True)
        submitted = read_submission(json.dumps({"Job": read(file)}).encode(), has_cluster=False)
    except click.ClickException as error:
        return Verdict(file, errors=[error.message.partition("\n")[0].removeprefix(f"{file}: ")])
    except Refused as refused:
        return Verdict(file, errors=refused.message.splitlines())
    return Verdict(file, warnings=submitted.warnings.splitlines())


def _may_be_job(text: str) -> bool:
    if not text.lstrip().startswith("{"):
        return bool(_HCL_JOB.search(text))
    try:
        return any(key.lower() in ("job", "taskgroups") for key in json.loads(text))
    except (ValueError, RecursionError):  # a job with a fault is not to be skipped
        return bool(_JSON_JOB.search(text))


def _cause(fault: str) -> str:
    """Returns a fault without its place and its advice, so that like faults are counted together."""
    subject = ""
    if field := _FIELD.match(fault):
        subject, fault = f"{field[1] or 'Job'}: ", fault[field.end() :]
    return subject + re.sub(r"[;.] .*", "", _PLACE.sub("", fault))


def _lines(verdicts: Sequence[Verdict], causes: Counter[str]) -> Iterator[Line]:
    for each in verdicts:
        if each.skipped:
            yield Styled(f"{each.file}: skipped, since it holds no job", "dim")
        yield from (Styled(f"{each.file}: Warning: {line}", "yellow") for line in each.warnings)
        yield from (Styled(f"{each.file}: {line}", "red") for line in each.errors)
    jobs = [each for each in verdicts if not each.skipped]
    stopped = [each for each in jobs if each.errors]
    if stopped:
        yield from heading("What would stop each")
        rows = [(each.file, cause) for each in stopped for cause in dict.fromkeys(map(_cause, each.errors))]
        yield from table(rows, {"File": lambda row: row[0], "Cause": lambda row: row[1]})
        yield from heading("By cause")
        yield from table(causes.most_common(), {"Files": lambda row: row[1], "Cause": lambda row: row[0]})
        yield ""
    warned = sum(bool(each.warnings) for each in jobs if not each.errors)
    yield Styled(
        f"Of {count(len(jobs), 'job file')}: {len(jobs) - len(stopped)} valid ({warned} with warnings), "
        f"{len(stopped)} refused. {count(len(verdicts) - len(jobs), 'other file')} skipped.",
        "red" if stopped else "green",
    )
