"""What only a real process shows: terminals, signals, pipes and imports."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from support.commands import CHECKOUT, corral, service
from support.processes import CORRAL, PATIENCE_S, clean_environment


def on_a_terminal(*args, **variables):
    master, slave = pty.openpty()
    env = {k: v for k, v in clean_environment(TERM="xterm").items() if k != "NO_COLOR"} | variables
    with subprocess.Popen([*CORRAL, *args], stdout=slave, stderr=slave, env=env) as process:
        os.close(slave)
        output = b""
        with suppress(OSError), open(master, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                output += chunk
    assert process.returncode == 0, output
    return output.decode()


def test_a_terminal_gets_bars_and_colour_and_a_name_is_not_markup(run, env, tmp_path):
    file = service(tmp_path, "bars")
    file.write_text(file.read_text().replace('"g"', '"[red]g"'))

    assert re.search(r"\[red\]g .*[█#]{24}.* 1 of 1 healthy", on_a_terminal("job", "run", file, **env))
    assert "\x1b[32mrunning" in on_a_terminal("job", "status", **env)
    assert "\x1b" not in on_a_terminal("job", "status", NO_COLOR="1", **env)
    run("job stop bars")


@pytest.fixture
def interruptible():
    """Lets children get SIGINT. A shell starts a background job with it ignored, and that is inherited."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_and_a_closed_pipe_end_quietly(run, env, tmp_path):
    run(f"job run {service(tmp_path, 'talker', 'while :; do echo more; sleep 0.05; done')}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": clean_environment(**env)}

    for end, code in ((lambda p: p.send_signal(signal.SIGINT), 130), (lambda p: p.stdout.close(), 1)):
        with subprocess.Popen([*CORRAL, "alloc", "logs", "-f", "-job", "talker"], **pipes) as process:
            assert process.stdout.readline() == b"more\n"
            end(process)
            assert (process.wait(PATIENCE_S), process.stderr.read()) == (code, b"")
    run("job stop talker")


def test_job_status_imports_nothing_that_it_does_not_need(env):
    done = corral("job", "status", PYTHONPROFILEIMPORTTIME="1", **env)

    assert done.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = {"aiohttp", "numpy", "rich", "asyncio", "yaml", "cryptography", "re2"}
    assert imported & {"click", "corral.fsm", "corral.server", "corral.jobspec.hcl", *heavy} == {"click"}


def test_the_python_clients_example(env):
    [example] = re.findall(
        r"```python\n(from .*?)```", (CHECKOUT / "docs/guide/python-client.md").read_text(), re.DOTALL
    )
    check = "import sys; assert not {'aiohttp', 'numpy', 'click', 'rich'} & set(sys.modules)"

    done = subprocess.run(
        [sys.executable, "-P", "-c", example + check],
        env=clean_environment(**env),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )

    assert (done.stdout, done.stderr) == ("42\nsucceeded\n", "")
