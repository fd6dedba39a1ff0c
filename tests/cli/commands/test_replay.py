"""`corral replay`, on traces small enough to work out by hand."""

import gzip
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from corral.cli.main import main


def line(job, submit, run, size, limit, *, user=1, given=None):
    return f"{job} {submit} -1 {run} {given or size} -1 -1 {size} {limit} -1 1 {user} 1 -1 -1 -1 -1 -1\n"


HEADER = "; Version: 2.2\n; MaxProcs: 4\n"
# Job 2 needs the whole machine, which is free at 1100. Job 3 is gone by then, and job 4 would not be.
JOBS = (
    line(1, 1000, 100, 3, 100)
    + line(2, 1010, 50, 4, 60, user=2)
    + line(3, 1020, 30, 1, 40)
    + line(4, 1060, 500, 1, 5000)
)
TRACE, STARTS = HEADER + JOBS, {1: 1000, 2: 1100, 3: 1020, 4: 1150}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replay(trace, flags="", *, name="t.swf", code=0):
    Path(name).write_bytes(trace.encode() if isinstance(trace, str) else trace)
    words = ["replay", name, "--starts", "out.csv", *flags.split()]
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return re.sub(" +", " ", done.output)


def starts():
    header, *rows = Path("out.csv").read_text().splitlines()
    assert header == "job,start"
    return dict(map(int, row.split(",")) for row in rows)


def test_only_a_job_that_will_be_gone_in_time_passes_the_head():
    shown = replay(TRACE)

    assert starts() == STARTS
    assert "Replayed 4 jobs on 4 processors." in shown
    assert "all 4 0 45 45 90 1.49" in shown  # waits of 0, 90, 0 and 90; slowdowns of 1, 2.8, 1 and 1.18
    assert "39.6% on average" in shown  # 1,030 processor-seconds of 4 * 650


@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(TRACE.replace("\n", "\r\n"), id="CRLF"),
        pytest.param("\ufeff; MaxProcs: 4\n" + JOBS, id="a byte order mark"),
        pytest.param(TRACE.replace(" ", "\t"), id="tabs"),
        pytest.param(TRACE.replace("\n", " \n\n  ; a remark\n   "), id="comments and blanks"),
        pytest.param(b"; Installation: H\xf6gskolan\n" + TRACE.encode(), id="a comment in Latin-1"),
        pytest.param(TRACE.rstrip(), id="no last line end"),
        pytest.param(TRACE.replace(" 100 ", " 100.00 "), id="decimals"),
        pytest.param(HEADER + "".join(reversed(JOBS.splitlines(True))), id="out of order"),
        pytest.param("; MaxNodes: 4\n" + JOBS, id="only nodes are counted"),
        pytest.param(HEADER + "; MaxNodes: 2\n" + JOBS, id="processors count before nodes"),
    ],
)
def test_other_spellings_give_the_same_starts(trace):
    replay(trace)

    assert starts() == STARTS


def test_a_gzipped_trace_is_read():
    replay(gzip.compress(TRACE.encode()), name="t.swf.gz")

    assert starts() == STARTS


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(line(9, 1000, -1, 1, 10), id="no run time"),
        pytest.param(line(9, 1000, 10, 1, -1), id="no time limit"),
        pytest.param(line(9, 1000, 10, -1, 10), id="no size"),
        pytest.param(line(9, -1, 10, 1, 10), id="no time of submission"),
        pytest.param(line(9, 1000, 10, 5, 10), id="larger than the machine"),
    ],
)
def test_a_job_that_cannot_be_played_is_counted_and_left_out(job):
    assert "1 left out" in replay(TRACE + job)
    assert starts() == STARTS


@pytest.mark.parametrize(
    ("first", "second_starts"),
    [
        pytest.param(line(1, 0, 500, 4, 100), 100, id="a run is cut to its limit"),
        pytest.param(line(1, 0, 30, 4, 100), 30, id="room is used as soon as it is free"),
        pytest.param(line(1, 0, 30, -1, 100, given=4), 30, id="the size given stands in for that asked"),
        pytest.param(line(1, 0, 30, 3, 100, given=4), 5, id="the size asked counts first"),
    ],
)
def test_what_a_job_holds_and_for_how_long(first, second_starts):
    replay(HEADER + first + line(2, 5, 10, 1, 10))

    assert starts() == {1: 0, 2: second_starts}


def test_on_a_larger_machine_nothing_waits():
    replay(TRACE, "--processors 8")

    assert starts() == {1: 1000, 2: 1010, 3: 1020, 4: 1060}


def test_a_limit_holds_a_team_back_beside_idle_processors():
    jobs = line(1, 0, 100, 1, 100, user=-1) + line(2, 1, 100, 1, 100, user=-1) + line(3, 2, 100, 2, 100)

    shown = replay(HEADER + jobs, "--teams user --limit *=1 --limit user1=2")

    assert starts() == {1: 0, 2: 100, 3: 2}
    assert "user1 1 0 0 0 0 1.00" in shown


def test_a_job_beyond_its_teams_limit_never_starts_and_holds_up_nothing():
    assert "1 job never started" in replay(TRACE, "--teams user --limit user2=3")
    assert starts() == {1: 1000, 3: 1020, 4: 1060}


def test_a_replay_in_which_nothing_starts_says_so():
    assert "4 jobs never started" in replay(TRACE, "--limit default=0")
    assert starts() == {}


def test_a_guarantee_takes_back_what_was_borrowed():
    trace = HEADER + line(1, 0, 10_000, 4, 10_000) + line(2, 1000, 100, 2, 100, user=2)

    replay(trace, "--teams user")
    assert starts() == {1: 0, 2: 10_000}

    replay(trace, "--teams user --guarantee user2=2")
    assert starts() == {1: 1100, 2: 1000}


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        pytest.param(TRACE + "5 1070 -1 10\n", "line 7: a job is at least 13 numbers", id="cut short"),
        pytest.param(HEADER + JOBS.replace(" ", ","), "line 3: a job is at least 13", id="commas"),
        pytest.param(TRACE + line(5, 0, "nan", 1, 1), "line 7: a job is", id="not a number"),
        pytest.param(TRACE + line(5, 0, "inf", 1, 1), "line 7: a job is", id="infinite"),
        pytest.param(TRACE + line(2, 0, 1, 1, 1), "line 7: job 2 is listed twice", id="twice"),
        pytest.param(TRACE + line(5, 10**9, 1, 1, 1), "spans more than", id="decades"),
        pytest.param(JOBS, "--processors", id="no size"),
        pytest.param("", "it lists no jobs", id="empty"),
        pytest.param(HEADER + line(1, 0, 10, 1, -1), "no job with a run time, a time limit", id="no limits"),
    ],
)
def test_a_bad_trace_is_refused_with_its_name_and_the_cause(trace, cause):
    shown = replay(trace, code=1)

    assert "t.swf" in shown and cause in shown


@pytest.mark.parametrize("content", [TRACE, gzip.compress(TRACE.encode())[:-20]], ids=["plain", "cut short"])
def test_a_bad_archive_is_refused(content):
    assert "t.swf.gz" in replay(content, name="t.swf.gz", code=1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--weight user1=2", 'no team "user1"; see --teams'),
        ("--weight default=0", "a weight is a number above 0"),
        ("--weight default=", "a weight is a number above 0"),
        ("--limit default=-1", "a number of processors"),
        ("--guarantee default=3 --limit *=2", 'the guarantee of "default" is more than its limit'),
        ("--starts nowhere/out.csv", '"nowhere/out.csv" is missing'),
        ("--starts ./t.swf", '"./t.swf" is the trace'),
    ],
)
def test_a_bad_flag_is_refused_and_spares_an_earlier_result(flags, cause):
    Path("out.csv").write_text("earlier")

    assert cause in replay(TRACE, flags, code=2)
    assert Path("out.csv").read_text() == "earlier"
