"""What holds for every command."""

import click
import pytest
from click.testing import CliRunner

from corral.cli.main import main
from corral.cli.show.causes import closest_nodes
from corral.cli.show.listings import newest_first
from corral.cli.tree import _respelt
from support.commands import CHECKOUT

# Every command whose last word is not here is a read.
NOT_READS = {
    *("client", "dev", "completion", "init", "run", "stop", "start", "scale", "revert", "dispatch", "force"),
    *("eval", "promote", "pause", "resume", "fail", "restart", "signal", "drain", "eligibility", "apply"),
    *("delete", "purge", "gc", "set-config", "save", "restore", "recover", "add-peer", "remove-peer"),
    *("transfer-leadership", "salvage", "join", "rotate", "exec", "action", "replay", "retry", "wait"),
}
OFFLINE = {"client", "dev", "completion", "job init", "job parse", "metricset list", "topology merge"}
OFFLINE |= {"node join", "operator raft recover", "operator raft salvage", "operator snapshot inspect"}
OFFLINE |= {"doctor client", "doctor server", "replay"}


def leaves(group=main, path=()):
    ctx = click.Context(group)
    for name in group.list_commands(ctx):
        command = group.get_command(ctx, name)
        if isinstance(command, click.Group):
            yield from leaves(command, (*path, name))
        elif path != ("tls",):
            yield " ".join((*path, name)), command


def lacking(flag):
    return {path for path, command in leaves() if not any(flag in each.opts for each in command.params)}


def test_every_read_has_json():
    assert {path for path in lacking("--json") if path.split()[-1] not in NOT_READS} == set()


def test_every_command_that_needs_a_server_takes_its_address():
    assert lacking("--address") == OFFLINE


def test_every_command_has_help():
    assert [path for path, each in leaves() if not each.help] == []


@pytest.mark.parametrize(
    ("word", "meant"), [("plan", "job plan"), ("logs", "alloc logs"), ("version", "--version")]
)
def test_a_short_form_of_nomads_is_pointed_to_its_command(word, meant):
    done = CliRunner().invoke(main, [word])

    assert done.exit_code == 2
    assert f"Did you mean `corral {meant}`?" in done.output


@pytest.mark.parametrize(
    ("bwrap", "address", "driver"),
    [("/bin/bwrap", "", "exec"), (None, "", "raw_exec"), (None, "https://corral.invalid", "exec")],
)
def test_job_init_prints_the_file_for_a_dash(tmp_path, monkeypatch, bwrap, address, driver):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shutil.which", lambda _: bwrap)

    done = CliRunner().invoke(main, ["job", "init", "-"], env={"CORRAL_ADDR": address, "NOMAD_ADDR": ""})

    starter = (CHECKOUT / "cli/commands/job/starter.nomad.hcl").read_text()
    assert done.stdout == starter.replace('"exec"', f'"{driver}"')
    assert list(tmp_path.iterdir()) == []


def test_numbers_in_names_are_sorted_by_value():
    rows = [{"CreateIndex": 1, "Name": f"web.g[{index}]"} for index in (10, 2, 1)]

    assert [row["Name"] for row in newest_first(rows)] == ["web.g[1]", "web.g[2]", "web.g[10]"]


@pytest.mark.parametrize(("nodes", "lines"), [(0, []), (1, ["", "Group g: room on 0 of 1 node"])])
def test_nodes_are_counted_only_if_there_are_any(nodes, lines):
    group = {"Queued": 1, "Nodes": nodes, "NodesWithRoom": 0, "Removed": [], "Closest": []}

    assert list(closest_nodes({"Groups": {"g": group}})) == lines


def test_a_shell_is_told_to_complete_every_path():
    names = {"file", "jobfiles", "config", "data_dir", "sysfs_root", "variable_files", "tls_ca", "payload"}
    kinds = {
        (path, param.name): [item.type for item in param.shell_complete(click.Context(command), "ex")]
        for path, command in leaves()
        for param in command.params
        if param.name in names
    }

    assert ("job run", "file") in kinds
    assert {where for where, kind in kinds.items() if kind != ["file"]} == set()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("job run -detach -var=a=b f", "job run --detach --var=a=b f"),
        ("job run -detach=true f", "job run --detach f"),
        ("job run --detach=false f", "job run f"),
        ("job plan -diff=false f", "job plan --no-diff f"),
        ("job run -detahc f", "job run --detahc f"),
        ("node drain -disable n", "node drain --disable n"),
        ("job run -var -detach f", "job run --var -detach f"),
        ("job run -- -detach", "job run -- -detach"),
        ("alloc logs -f -n=5 a", "alloc logs -f -n 5 a"),
        ("server --acl --name members", "server --acl --name members"),
        ("server --acl=false", "server --acl=false"),
    ],
)
def test_nomads_spellings(given, meant):
    assert list(_respelt(main, click.Context(main), iter(given.split()))) == meant.split()
