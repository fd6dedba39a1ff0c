"""Shows a task its own GPUs, and reports on them."""

import asyncio
from collections.abc import Sequence
from time import monotonic
from typing import Any

from corral.client import nvidia
from corral.client.nvidia import pci_address
from corral.fsm.records.allocation import AllocatedDevices
from corral.fsm.records.node import Node

TIMEOUT_S = 3.0
FRESH_S = 2.0

_GPU, _NVIDIA = "gpu", "nvidia"
_Figures = dict[str, dict[str, Any]]


class Devices:
    def __init__(self, node: Node) -> None:
        gpus = [group for group in node.node_resources.devices if group.type == _GPU]
        self._has_gpus = bool(gpus)
        self._uuids = nvidia.read_uuids() if gpus else {}
        # An index counts one maker's GPUs. The driver knows best which, since it has those not on offer too.
        counted = [group for group in gpus if group.vendor.lower() == _NVIDIA] or gpus
        offered = (pci_address(each.id) for group in counted for each in group.instances)
        in_bus_order = sorted(self._uuids or filter(None, offered))
        self._indexes = {address: str(index) for index, address in enumerate(in_bus_order)}
        self._query: asyncio.Task[_Figures] | None = None
        self._answered_at = 0.0

    def variables(self, devices: Sequence[AllocatedDevices]) -> dict[str, str]:
        if not self._has_gpus:
            return {}
        ids = [each for group in devices if group.type == _GPU for each in group.device_ids]
        addresses = self._indexes.keys() & map(pci_address, ids)
        known = self._uuids if all(map(self._uuids.get, addresses)) else self._indexes  # never a mixture
        names = [known.get(pci_address(each) or "", each) for each in ids]
        # CUDA ignores all that follows a name that it does not know, such as another maker's GPU.
        names.sort(key=lambda name: not (name.isdecimal() or name.startswith(("GPU-", "MIG-"))))
        # Left to itself CUDA counts from the fastest, unlike the bus and nvidia-smi.
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if any(map(str.isdecimal, names)) else {}
        return {"CUDA_VISIBLE_DEVICES": ",".join(names), **order}

    async def latest(self, devices: Sequence[AllocatedDevices]) -> list[dict[str, Any]]:
        gpus = [group for group in devices if group.type == _GPU and group.vendor.lower() == _NVIDIA]
        figures = await self._figures() if gpus else {}
        groups: dict[tuple[str, str, str], _Figures] = {}
        for group in gpus:
            for each in group.device_ids:
                if found := figures.get(pci_address(each) or each):
                    groups.setdefault((group.vendor, group.type, group.name), {})[each] = found
        return [
            {"Vendor": vendor, "Type": kind, "Name": name, "InstanceStats": instances}
            for (vendor, kind, name), instances in groups.items()
        ]

    async def _figures(self) -> _Figures:
        """One query runs at a time, so a tool that hangs and cannot be killed never piles up."""
        if self._query is None or (self._query.done() and monotonic() - self._answered_at >= FRESH_S):
            self._query = asyncio.create_task(self._ask())
        done, _ = await asyncio.wait([self._query], timeout=TIMEOUT_S)
        return done.pop().result() if done else {}

    async def _ask(self) -> _Figures:
        figures = await asyncio.to_thread(nvidia.query, TIMEOUT_S)
        self._answered_at = monotonic()
        return figures
