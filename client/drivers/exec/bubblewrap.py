"""Has bubblewrap build a sandbox, around a *holder*: a process that only keeps the namespaces alive.

The task enters afterwards, as a child of the keeper. So its signals and its exit status pass through no
other process, it is not the pid 1 that ignores signals, and its environment reaches no privileged program.
"""

import asyncio
import os
import re
import shutil
import signal
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from io import FileIO
from pathlib import Path

from corral.client.drivers.exec.stage import open_stage
from corral.client.keeper.wire import Account
from corral.client.linux import processes

# With SIGCHLD ignored, the kernel itself reaps the orphans that a pid 1 inherits.
_HOLDER = ("/usr/bin/env", "--ignore-signal=CHLD", "cat")
_READY = b"\0"  # which the holder echoes
_JOIN_THEN_RUN = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'
_MOST_OUTPUT_BYTES = 2**16
_IDS = 2**32 - 2


class Bubblewrap:
    def __init__(self) -> None:
        self._users: int | None = None
        self._opening = asyncio.Lock()

    def close(self) -> None:
        if self._users is not None:
            os.close(self._users)

    async def hold(
        self,
        options: Sequence[str],
        sources: Collection[Path],
        account: Account | None,
        join: Sequence[str] = (),
        env: Mapping[str, str] = {},
        *,
        lasting: bool = True,
    ) -> str:
        """Builds a sandbox in the cgroups of `join`, and returns its holder's token. Raises OSError.

        `sources` are the paths that `options` need. One that is not `lasting` ends at once, and only shows
        that it can be built.
        """
        command, passed = [_program("bwrap", "bubblewrap"), "--unshare-user"], []
        if account:
            passed.append(await self._user_namespace())
            ids = "--uid", str(account.uid + 1), "--gid", str(account.gid + 1)
            command = [_program("setpriv"), "--clear-groups", command[0], "--userns", str(passed[0]), *ids]
        command += ["--cap-drop", "ALL", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--as-pid-1"]
        command += options
        with ExitStack() as stack:
            if account and (stage := await _stage_for(sources, _program("setpriv"), _program("bwrap"))):
                place = f"/proc/{os.getpid()}/fd/{stack.enter_context(stage).fileno()}"
                command = [_program("nsenter"), f"--mount={place}", *command]
            with ExitStack() as ours:
                (stdin, feed), (said, stdout) = os.pipe(), os.pipe()
                output = stack.enter_context(open(said, "rb", buffering=0))
                for each in (stdin, feed, stdout):
                    ours.callback(os.close, each)
                os.write(feed, _READY)
                bwrap = await asyncio.create_subprocess_exec(
                    *("/bin/sh", "-c", _JOIN_THEN_RUN, "sh", *join, "--"),
                    *(*command, "--info-fd", str(stdout), "--", *_HOLDER),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout,
                    pass_fds=[*passed, stdout, *[feed] * lasting],  # with which its input never ends
                    env={"PATH": "/usr/bin:/bin", **env},
                    start_new_session=True,
                )
            reader = asyncio.StreamReader(_MOST_OUTPUT_BYTES)
            try:
                pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                    lambda: asyncio.StreamReaderProtocol(reader), output
                )
                stack.enter_context(closing(pipe))
                pid = await _holder_pid(reader)
            except BaseException:
                processes.send(-bwrap.pid, signal.SIGKILL)
                await bwrap.wait()
                raise
            token = processes.token_of(pid)
            if lasting and bwrap.returncode is None:
                processes.send(bwrap.pid, signal.SIGKILL)  # it only waits for the holder
            await bwrap.wait()
            return token

    async def _user_namespace(self) -> int:
        """Returns a user namespace with all of the node's ids, each higher by one. Raises OSError.

        In it bubblewrap has root's power over files, and yet leaves the holder with only the task's user.
        That matters, since the holder's program is found among files that a job can choose. With an id 0
        there, bubblewrap would lose that power too early, as it changes its user.
        """
        async with self._opening:
            if self._users is None:
                pipe = asyncio.subprocess.PIPE
                command = _program("unshare"), "--user", "/bin/sh", "-c", "echo; read _"
                maker = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe)
                assert maker.stdout is not None
                try:
                    if await maker.stdout.read(1):
                        for name in ("uid_map", "gid_map"):
                            Path(f"/proc/{maker.pid}/{name}").write_text(f"1 0 {_IDS}")
                        self._users = os.open(f"/proc/{maker.pid}/ns/user", os.O_RDONLY)
                finally:
                    _, complaint = await maker.communicate(b"\n")
                if self._users is None:
                    raise OSError(complaint.decode(errors="replace").strip())
            return self._users


async def _stage_for(sources: Collection[Path], *programs: str) -> FileIO | None:
    """A program outside the system's directories, as one from conda is, has its libraries beside it."""
    elsewhere = (each for each in map(Path, programs) if set(each.parents).isdisjoint(sources))
    return await open_stage({*sources, *(each.parents[1] for each in elsewhere)})


async def _holder_pid(output: asyncio.StreamReader) -> int:
    """Waits until the holder runs, and returns its pid. Raises OSError with what bubblewrap said."""
    try:
        said = await output.readuntil(_READY)
    except asyncio.IncompleteReadError as error:
        raise OSError(error.partial.decode(errors="replace").rpartition("\n}\n")[2].strip()) from None
    except asyncio.LimitOverrunError:
        said = b""
    if not (found := re.search(rb'"child-pid": *(\d+)', said)):
        raise OSError("bubblewrap did not name its process")
    return int(found[1])


def _program(name: str, package: str = "util-linux") -> str:
    if path := shutil.which(name):
        return path
    raise OSError(f"{name} is not on the agent's PATH; install {package}")
