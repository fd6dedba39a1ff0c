"""`corral job validate` of many files, which needs no cluster."""

import json

import pytest
from click.testing import CliRunner

from corral.cli.main import main

JOB = 'job "a" {\n%s\ngroup "g" {\ntask "t" {\ndriver = "%s"\nconfig { command = "x" }\n}\n}\n}\n'
NO_QEMU = 'Driver: no node has the driver "qemu"'
FILES = {
    "good.nomad.hcl": JOB % ("all_at_once = true", "exec"),
    "deep/er/vm.nomad": JOB % ("", "qemu"),
    "vm.hcl": JOB % ('constraint {\nattribute = "a"\nregexp = "("\n}', "qemu"),
    "broken.nomad": 'job "a" {',
    "prod.vars.hcl": 'job = "web"\n',
    "package.json": '{"name": "x"}',
    "README.md": 'job "a" {',
    ".git/old.nomad": "junk",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def validate(*words):
    return CliRunner().invoke(main, ["job", "validate", *words], catch_exceptions=False)


def test_a_folder_is_judged_past_its_faults():
    done = validate("--json", ".")

    answer = json.loads(done.stdout)
    assert done.exit_code == 1 and answer["Causes"][NO_QEMU] == 2
    assert {
        each["File"]: "skipped" if each["Skipped"] else len(each["Errors"]) for each in answer["Files"]
    } == {
        "good.nomad.hcl": 0,
        "deep/er/vm.nomad": 1,
        "vm.hcl": 2,
        "broken.nomad": 1,
        "prod.vars.hcl": "skipped",
        "package.json": "skipped",
    }


def test_it_ends_with_the_causes_and_a_count():
    lines = [" ".join(line.split()) for line in validate(".", "vm.hcl", "absent.nomad").output.splitlines()]

    assert f"vm.hcl {NO_QEMU}" in lines and f"2 {NO_QEMU}" in lines
    assert lines[-1] == "Of 5 job files: 1 valid (0 with warnings), 4 refused. 2 other files skipped."


def test_it_succeeds_only_if_there_are_jobs_and_all_are_valid():
    assert validate("good.nomad.hcl", "prod.vars.hcl").exit_code == 0
    done = validate("package.json", "prod.vars.hcl")
    assert done.exit_code == 1 and "found no job file" in done.output


def verdicts(folder):
    files = json.loads(validate("--json", folder).stdout)["Files"]
    return {each["File"]: "skipped" if each["Skipped"] else len(each["Errors"]) for each in files}


def test_no_job_behind_a_link_goes_unjudged(tmp_path):
    (tmp_path / "links").mkdir()
    for name, target in {"shared": "../deep", "loop": ".", "gone.nomad": "nowhere"}.items():
        (tmp_path / "links" / name).symlink_to(target)

    assert verdicts("links") == {"links/shared/er/vm.nomad": 1, "links/gone.nomad": 1}


@pytest.mark.parametrize(
    ("name", "text", "verdict"),
    [
        ("a.hcl", "/* ours */ " + JOB % ("", "qemu"), 1),
        ("a.json", '{"Job": {"ID": "a"', 1),
        ("a.json", '{"labels": {"job": "web"}}', "skipped"),
    ],
)
def test_a_file_is_skipped_only_and_always_if_it_holds_no_job(tmp_path, name, text, verdict):
    (tmp_path / "deep" / name).write_text(text)

    assert verdicts("deep")[f"deep/{name}"] == verdict
