"""What `corral dev` shows: allocations as they change, and what their tasks print."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from corral.cli.show.tables import Json
from corral.client.allocdir.directory import AllocDir
from corral.sdk.transport import ClientError, HttpTransport

_READ_BYTES = 2**16  # for one file at a time, so that a flood of output hides nothing else


class Feed:
    def __init__(self, api: HttpTransport, node_dir: Path) -> None:
        """Starts to watch the node that has that directory. What happened before is not shown."""
        self._api = api
        self._node_dir = node_dir
        self._lists: queue.Queue[list[Json]] = queue.Queue(maxsize=1)  # when full, the watcher waits
        nodes = api.get("/v1/nodes", filter=f'Name == "{node_dir.name}"')
        self._path = f"/v1/node/{max(nodes, key=lambda node: node['ModifyIndex'])['ID']}/allocations"
        allocs, index = api.watch(self._path, after=0, omit_job="true")
        self._shown = {alloc["ID"]: _status(alloc) for alloc in allocs}
        self._unfinished: dict[str, Json] = {}
        self._offsets: dict[Path, int] = {}
        threading.Thread(target=self._watch, args=(index,), daemon=True).start()

    def news(self, wait_s: float) -> Iterator[str]:
        with contextlib.suppress(queue.Empty):
            for alloc in self._lists.get(timeout=wait_s):
                if self._shown.get(alloc["ID"]) != _status(alloc):
                    yield from self._change(alloc)
        for alloc in self._unfinished.values():
            yield from self._output(alloc, to_the_end=False)

    def _change(self, alloc: Json) -> Iterator[str]:
        self._shown[alloc["ID"]] = status = _status(alloc)
        if alloc["ClientStatus"] in ("pending", "running"):
            self._unfinished[alloc["ID"]] = alloc
        else:
            self._unfinished.pop(alloc["ID"], None)
            yield from self._output(alloc, to_the_end=True)
        if status != "pending":  # by the time that is heard, the task has often begun to print
            yield f"{alloc['Name']} ({alloc['ID'][:8]}) is {status}"

    def _output(self, alloc: Json, *, to_the_end: bool) -> Iterator[str]:
        for path in sorted(AllocDir(self._node_dir, alloc["ID"]).logs.glob("*")):
            task = path.name.rsplit(".", 2)[0]
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.seek(offset := self._offsets.get(path, 0))
                data = file.read(-1 if to_the_end else _READ_BYTES)
                if not to_the_end and len(data) < _READ_BYTES:
                    data = data[: data.rfind(b"\n") + 1]  # half a line waits for its other half
                self._offsets[path] = offset + len(data)
                for line in data.decode(errors="replace").splitlines():
                    yield f"{alloc['Name']} {task} | {line}"

    def _watch(self, index: int) -> None:
        while True:
            try:
                allocs, index = self._api.watch(self._path, after=index, changes="true", omit_job="true")
                self._lists.put(allocs)
            except ClientError:
                time.sleep(0.2)  # an election; a dead cluster is noticed by its processes


def _status(alloc: Json) -> str:
    """Returns the allocation's status, with the reason where a task is failing."""
    troubles = []
    for task, state in (alloc.get("TaskStates") or {}).items():
        events = state.get("Events") or []
        if state.get("Failed") or (events and events[-1]["Type"] == "Restarting"):
            troubles.append(f"{task}: " + "; ".join(event["DisplayMessage"] for event in events[-2:]))
    return " - ".join([alloc["ClientStatus"], *troubles])
