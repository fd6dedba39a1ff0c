"""The process that forks for the keeper, and confines each child before it becomes a task.

A fork costs in proportion to the memory of the process that makes it, and then again for each page that
either side touches. So this runs as a script, with no `site`, and imports next to nothing. What it starts
is the keeper's child, and not its own. It has no threads, and leaves when its input ends.

It reads an order from its input, and answers with a `pid` or a `problem` on its output. It may be newer
than its keeper, so an order only ever gains optional keys.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import errno
import os
import sys

TYPE_CHECKING = False  # to import `typing` would double the size of the process
if TYPE_CHECKING:
    from typing import NoReturn

Message = dict[str, list[str]]

_SYS_CLONE3, _CLONE_PARENT = 435, 0x8000
_SIZE_BYTES, _REPORT_BYTES = 4, 4096

_syscall = ctypes.PyDLL(None).syscall
_clone_args = (ctypes.c_uint64 * 8)(_CLONE_PARENT)
_CLONE_CALL = ctypes.c_long(_SYS_CLONE3), _clone_args, ctypes.c_size_t(ctypes.sizeof(_clone_args))


def send(pipe: int, message: Message) -> None:
    """Writes the size, and then each key, its count of words, and those. Raises ValueError or OSError."""
    words = [word for key, its in message.items() for word in (key, str(len(its)), *its)]
    data = os.fsencode("\0".join(words))
    if data.count(0) != len(words) - 1:
        raise ValueError("embedded null byte")
    data = len(data).to_bytes(_SIZE_BYTES) + data
    while data:
        data = data[os.write(pipe, data) :]


def receive(pipe: int) -> Message:
    """Raises EOFError if the other side has gone."""
    words = os.fsdecode(_read(pipe, int.from_bytes(_read(pipe, _SIZE_BYTES)))).split("\0")
    message, at = {}, 0
    while at < len(words):
        end = at + 2 + int(words[at + 1])
        message[words[at]], at = words[at + 2 : end], end
    return message


def _read(pipe: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := os.read(pipe, size - len(data))):
            raise EOFError
        data += more
    return data


def launch(order: Message) -> int:
    """Returns the pid, once the program has replaced the child. Raises OSError."""
    if order["holder"]:
        sys.path[:] = order["python_path"]
        import corral.client.keeper.entrance  # noqa: F401

    env = dict(zip(order["names"], order["values"], strict=True))
    cores = list(map(int, order["affinity"]))
    reports, to_reports = os.pipe()
    try:
        try:
            # A sandbox takes a second fork anyway, and that makes an orphan, which the keeper adopts.
            pid: int = -1 if order["holder"] else _syscall(*_CLONE_CALL)
            if forks_twice := pid < 0:  # also before Linux 5.3, and in some containers
                pid = os.fork()
            if not pid:
                _become(order, env, cores, to_reports, forks_twice)
        finally:
            os.close(to_reports)
        report = b""
        while more := os.read(reports, _REPORT_BYTES):
            report += more
    finally:
        os.close(reports)
    if forks_twice:
        os.waitpid(pid, 0)
        pid = 0
    for part in report.split(b"\0")[:-1]:
        if not part.isdigit():
            raise OSError(part.decode(errors="replace"))
        pid = int(part)
    if not pid:
        raise OSError("it was killed as it started")
    return pid


def _become(
    order: Message, env: dict[str, str], cores: list[int], to_reports: int, forks_twice: bool
) -> "NoReturn":
    """Runs in the child. Every line here costs page faults, so it calls little."""
    step = ""
    try:
        # The outputs are open for reading too, so that the task gets no SIGPIPE while there is no keeper.
        for number, path in enumerate(order["streams"]):
            os.dup2(os.open(path, os.O_RDWR), number)
        [directory], entrance = order["directory"], None
        if not order["holder"]:
            os.chdir(directory)
        step = "take on its limits"
        for path in order["join"]:
            os.write(os.open(path, os.O_WRONLY), b"0")
        if cores:
            os.sched_setaffinity(0, cores)
        for path in order["network_namespace"]:
            step = "join its network"
            if ctypes.CDLL(None, use_errno=True).setns(os.open(path, os.O_RDONLY), 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for holder in order["holder"]:
            from corral.client.keeper.entrance import Entrance
            from corral.client.keeper.wire import Sandbox

            step = "enter its sandbox"
            capabilities = tuple(map(int, order["capabilities"]))
            entrance = Entrance(Sandbox(holder, capabilities, tuple(order["private_mounts"])))
        if forks_twice and (inside := os.fork()):
            os.write(to_reports, b"%d\0" % inside)
            os._exit(0)
        os.setsid()
        if entrance:
            entrance.enter()
        step = "become its user"
        if order["account"]:
            uid, gid, *groups = map(int, order["account"])
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        if entrance:
            entrance.close()
            step = f"change to {directory}"
            os.chdir(directory)
        step = ""
        _execute(order["programs"], order["argv"], env)
    except BaseException as error:
        problem = f"it cannot {step}: {getattr(error, 'strerror', None) or error}" if step else str(error)
        os.write(to_reports, problem.encode(errors="replace")[: _REPORT_BYTES - 1] + b"\0")
    finally:
        os._exit(1)


def _execute(programs: list[str], argv: list[str], env: dict[str, str]) -> "NoReturn":
    """Becomes the first of the programs that can be run. Raises OSError or ValueError."""
    number = errno.ENOENT
    for program in programs:
        try:
            os.execve(program, argv, env)
        except OSError as error:
            if number in (errno.ENOENT, errno.ENOTDIR):  # or an earlier cause says more
                number = error.errno or number
    raise OSError(number, os.strerror(number), argv[0])


def _serve() -> None:
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # which Python ignores, and so would a task
        _signal.signal(number, _signal.SIG_DFL)
    while True:
        try:
            order = receive(0)
        except EOFError:
            return
        try:
            answer = {"pid": [str(launch(order))]}
        except OSError as error:
            answer = {"problem": [str(error)]}
        send(1, answer)


if __name__ == "__main__":
    _serve()
