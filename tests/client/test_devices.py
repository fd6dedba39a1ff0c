"""GPUs: which a task sees, and their figures from a script that stands in for nvidia-smi."""

import asyncio

import pytest

from corral.client import devices, nvidia
from corral.client.devices import Devices
from corral.fsm.records.allocation import AllocatedDevices
from corral.fsm.records.node import DeviceGroup, DeviceInstance
from support.builders import make_node

FIRST, SECOND, ONBOARD = "0000:3b:00.0", "0000:af:00.0", "0000:00:02.0"
REPORT = """echo '0, GPU-aa, 00000000:3B:00.0, 100, 16000, 37, 5, 60, 70.60, 250.00'
echo 'Unable to determine the device handle for GPU 0000:5E:00.0: Unknown Error'
echo '2, GPU-bb, 00000000:AF:00.0, [N/A], [N/A], 0, 0, 30, 9.00, [Not Supported]'
exit 15"""


@pytest.fixture(autouse=True)
def no_real_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia, "DRIVER_GPUS", tmp_path / "gpus")
    monkeypatch.setenv("PATH", str(tmp_path))


def install(tmp_path, script):
    """Returns what counts its runs."""
    tool, runs = tmp_path / "nvidia-smi", tmp_path / "runs"
    tool.write_text(f'#!/bin/sh\necho >> "{runs}"\n{script}\n')
    tool.chmod(0o755)
    runs.touch()
    return lambda: len(runs.read_text())


def offering(*ids):
    def group(vendor, kind, ids):
        return DeviceGroup(vendor, kind, "m", tuple(map(DeviceInstance, ids)))

    others = (group("intel", "gpu", [ONBOARD]), group("mellanox", "nic", ["0000:01:00.0"]))
    return Devices(make_node("n", resources={"devices": (*others, group("nvidia", "gpu", ids))}))


def given(*ids, vendor="nvidia", kind="gpu"):
    return [AllocatedDevices(vendor, kind, "m", ids)]


@pytest.mark.parametrize(
    ("driver", "assigned", "visible", "in_bus_order"),
    [
        pytest.param({}, given(SECOND), "1", True, id="an index counts only that maker's GPUs"),
        pytest.param({}, given(SECOND) + given(FIRST), "1,0", True, id="every request counts"),
        pytest.param({FIRST: "GPU-aa", SECOND: "GPU-bb"}, given(SECOND), "GPU-bb", False, id="a UUID"),
        pytest.param(
            {FIRST: "GPU-aa", SECOND: "GPU-????"}, given(FIRST, SECOND), "0,1", True, id="one UUID is unknown"
        ),
        pytest.param(
            {FIRST: "", "0000:5e:00.0": "", SECOND: ""}, given(SECOND), "2", True, id="one is not on offer"
        ),
        pytest.param({}, given("GPU-cc"), "GPU-cc", False, id="a configured UUID"),
        pytest.param({}, given("3"), "3", True, id="a configured index"),
        pytest.param(
            {}, given(ONBOARD, vendor="intel") + given(SECOND), f"1,{ONBOARD}", True, id="another maker's"
        ),
        pytest.param({}, given("0000:01:00.0", kind="nic"), "", False, id="no GPU hides them all"),
    ],
)
def test_variables(tmp_path, driver, assigned, visible, in_bus_order):
    for address, uuid in driver.items():
        (tmp_path / "gpus" / address).mkdir(parents=True)
        (tmp_path / "gpus" / address / "information").write_text(f"Model: \t T4\nGPU UUID: \t {uuid}\n")

    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if in_bus_order else {}
    assert offering(SECOND, FIRST).variables(assigned) == {"CUDA_VISIBLE_DEVICES": visible, **order}


def test_a_node_without_gpus_sets_nothing():
    assert Devices(make_node("n")).variables([]) == {}


@pytest.mark.parametrize("name", [FIRST, "GPU-aa", "0"])
async def test_figures_are_of_just_the_given_instances(tmp_path, name):
    install(tmp_path, REPORT)

    (group,) = await offering(name, SECOND).latest(given(name, "GPU-absent"))

    assert (group["Vendor"], group["Type"], group["Name"]) == ("nvidia", "gpu", "m")
    assert list(group["InstanceStats"]) == [name]
    assert {
        figure: (value["IntNumeratorVal"], value.get("IntDenominatorVal"), value["Unit"])
        for figure, value in group["InstanceStats"][name]["Stats"]["Attributes"].items()
    } == {
        "Memory state": (100, 16000, "MiB"),
        "GPU utilization": (37, None, "%"),
        "Memory utilization": (5, None, "%"),
        "Temperature": (60, None, "C"),
        "Power usage": (71, 250, "W"),
    }


async def test_a_missing_figure_spoils_no_other(tmp_path):
    install(tmp_path, REPORT)

    (group,) = await offering(SECOND).latest(given(SECOND))

    instance = group["InstanceStats"][SECOND]
    assert instance["Summary"]["StringVal"] == "N/A"
    assert instance["Stats"]["Attributes"]["Power usage"]["IntNumeratorVal"] == 9


async def test_callers_share_one_run_while_it_is_fresh(tmp_path, monkeypatch):
    runs, reporter = install(tmp_path, REPORT), offering(FIRST, SECOND)
    monkeypatch.setattr(devices, "FRESH_S", 3600)
    assert (await reporter.latest([]), runs()) == ([], 0)

    leaver, *others = (asyncio.create_task(reporter.latest(given(FIRST))) for _ in range(3))
    await asyncio.sleep(0)
    leaver.cancel()

    assert all(await asyncio.gather(*others))
    assert await reporter.latest(given(SECOND))
    assert runs() == 1
    monkeypatch.setattr(devices, "FRESH_S", 0)
    assert await reporter.latest(given(SECOND))
    assert runs() == 2


async def test_no_tool_or_one_that_hangs_gives_nothing(tmp_path, monkeypatch):
    assert await offering(FIRST).latest(given(FIRST)) == []

    install(tmp_path, "exec /bin/sleep 600")
    monkeypatch.setattr(devices, "TIMEOUT_S", 0.05)
    assert await offering(FIRST).latest(given(FIRST)) == []
