"""What a task sees: its own directory as `/`, with the node's system directories and its mounts in that."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from corral.client.allocdir.directory import TaskMount
from corral.client.errors import Escape
from corral.client.linux import confined
from corral.config.settings import ClientSettings
from corral.jobspec.drivers.exec import SYSTEM_DIRECTORIES

_SYSTEM = tuple(Path("/", name) for name in SYSTEM_DIRECTORIES)
# The rest of /sys describes the machine, for those that look for GPUs or count cores. `fs` has all cgroups.
_NOT_OF_SYSFS = tuple(Path("/sys", name) for name in ("fs", "firmware", "kernel/debug", "kernel/tracing"))
_OFTEN_LINKED_OUT = (Path("/etc/resolv.conf"),)  # as to /run/systemd/resolve
_KERNELS = (Path("/proc"), Path("/dev"), Path("/sys"))
_KERNEL_CONTROLS = tuple(Path("/proc", name) for name in ("sys", "sysrq-trigger", "irq", "bus", "fs"))
_SETTINGS = Path("/etc/corral")  # where the manual has them, join key and all


class Prepared(NamedTuple):
    options: list[str]  # for bubblewrap
    private_mounts: tuple[str, ...]
    sources: set[Path]  # all of the node that bubblewrap needs, to run and to follow the options


class Layout:
    def __init__(self, settings: ClientSettings) -> None:
        self._wanted = (*_SYSTEM, *settings.exec_host_paths)
        volumes = (Path(each.path) for each in settings.host_volumes.values())
        engines = settings.docker_socket, settings.podman_socket
        private = settings.data_dir, settings.tls_key, settings.docker_auth_config, *engines, _SETTINGS
        self._private = [*filter(None, private), *volumes, *settings.exec_hidden_paths]

    def prepare(
        self,
        root: Path,
        mounts: Sequence[TaskMount],
        devices: Sequence[Path],
        cgroups: Sequence[Path],
        host_paths: Iterable[Path] = (),
    ) -> Prepared:
        """Readies the task's directory to be its root. Raises Escape or OSError."""
        wanted = (*self._wanted, *host_paths)
        links = {path: os.readlink(path) for path in wanted if path.is_symlink()}
        real = {each.resolve() for each in (*wanted, *_OFTEN_LINKED_OUT) if each.exists()}
        shown = sorted(each for each in real if real.isdisjoint(each.parents))
        binds = [TaskMount(each, str(each), readonly=True) for each in (*shown, *cgroups)]
        for path in (*shown, *_KERNELS):
            _check_unused(root, path)
        for path, target in links.items():
            if not any(map(path.is_relative_to, shown)):
                _link(root, path, target)
        options = ["--bind", str(root.resolve()), "/", "--proc", "/proc", "--dev", "/dev"]
        options += ["--perms", "1777", "--tmpfs", "/dev/shm", "--ro-bind", "/sys", "/sys"]
        options += [word for each in _NOT_OF_SYSFS if each.is_dir() for word in ("--tmpfs", str(each))]
        options += _bound(binds)
        options += [word for each in devices for word in ("--dev-bind", str(each), str(each))]
        options += self._masks(shown)
        placed = [TaskMount(root, "/"), *binds]
        for mount in sorted(mounts, key=lambda each: Path(each.target).parts):  # the outer ones first
            if mount.source != root / mount.target.lstrip("/"):  # as `local` is, and so is there already
                placed.append(mount._replace(target=str(_mount_point(Path(mount.target), placed, shown))))
                options += _bound(placed[-1:])
        sources = {each.source.resolve() for each in placed}
        sources |= {*devices, *_KERNELS, *filter(Path.exists, _SYSTEM)}
        return Prepared([*options, "--chdir", "/"], _private_mounts(placed), sources)

    def _masks(self, shown: Sequence[Path]) -> Iterator[str]:
        """Yields the options that cover what is the agent's own, where that lies in a system directory."""
        private = {each.resolve() for each in self._private if each.exists()}
        private = {each for each in private if not set(each.parents).isdisjoint(shown)}
        for path in sorted(each for each in private if private.isdisjoint(each.parents)):
            if path.is_dir():
                yield from ("--tmpfs", str(path), "--remount-ro", str(path))
            else:
                yield from ("--ro-bind", os.devnull, str(path))


def covers_for_root() -> list[str]:
    """Returns the options that keep root, even with no capability, from steering the node's kernel."""
    return _bound(TaskMount(each, str(each), readonly=True) for each in _KERNEL_CONTROLS if each.exists())


def _private_mounts(mounts: Sequence[TaskMount]) -> tuple[str, ...]:
    """Lists the mounts in which what the node mounts later must not show. bubblewrap lets it show in all."""
    following = [Path(each.target) for each in mounts if each.follows_host]
    if not following:
        return ("/",)
    return tuple(m.target for m in mounts if not any(each.is_relative_to(m.target) for each in following))


def _bound(mounts: Iterable[TaskMount]) -> list[str]:
    return [
        word
        for each in mounts
        for word in ("--ro-bind" if each.readonly else "--bind", str(each.source.resolve()), each.target)
    ]


def _check_unused(root: Path, path: Path) -> None:
    """Refuses to hide what the job has put where one of the node's directories goes."""
    place = root / path.relative_to("/")
    if Path(os.path.realpath(place)) != place:
        raise Escape(f"{path} has been replaced by a link")
    if place.is_dir() and os.listdir(place):
        raise OSError(f"the job has put files in {path}, which is the node's own; put them in local/")


def _link(root: Path, path: Path, target: str) -> None:
    """Repeats a link of the node, such as that from /bin to usr/bin."""
    with confined.directory(root, path.parent.relative_to("/"), create=True) as parent:
        with suppress(FileExistsError):
            os.symlink(target, path.name, dir_fd=parent)
        with suppress(OSError):
            if os.readlink(path.name, dir_fd=parent) == target:
                return
    raise OSError(f"the job has put files in {path}, which is the node's own; put them in local/")


def _mount_point(target: Path, placed: Sequence[TaskMount], shown: Sequence[Path]) -> Path:
    """Returns where a mount goes. Only the node's own links may lie on the way there."""
    if any(map(target.is_relative_to, (*_SYSTEM, *shown))):
        target = target.resolve()
    if any(map(target.is_relative_to, _KERNELS)) and target != Path("/dev/shm"):
        raise OSError(f"nothing can be mounted at {target}")
    outer = next(each for each in reversed(placed) if target.is_relative_to(each.target))
    place = outer.source.resolve() / target.relative_to(outer.target)
    if Path(os.path.realpath(place)) != place:
        raise Escape(f"the way to {target} has a link in it")
    if outer.readonly and not place.exists():
        raise OSError(f"nothing can be mounted at {target}: {outer.target} is read-only, and lacks that path")
    return target
