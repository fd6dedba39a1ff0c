import pytest

from corral.client.fingerprint import fingerprint, read_cores
from corral.client.store import Identity
from corral.config.settings import ClientSettings
from corral.fsm.fit import Capacity

CPUFREQ = "sys/devices/system/cpu/cpu5/cpufreq"
CPUINFO = {"proc/cpuinfo": "processor\t: 0\ncpu MHz\t\t: 1995.312\n"}


@pytest.mark.parametrize(
    ("files", "mhz"),
    [
        ({f"{CPUFREQ}/base_frequency": "2100000\n", f"{CPUFREQ}/cpuinfo_max_freq": "3500000\n"}, 2100),
        ({f"{CPUFREQ}/cpuinfo_max_freq": "3500000\n", **CPUINFO}, 3500),
        ({f"{CPUFREQ}/cpuinfo_max_freq": "<unknown>\n", **CPUINFO}, 1995),
        ({"proc/cpuinfo": "processor\t: 0\nBogoMIPS\t: 50.00\n"}, 1000),
        ({}, 1000),
    ],
)
def test_a_cores_speed_comes_from_the_best_source_there_is(tmp_path, files, mhz):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert [(core.id, core.mhz) for core in read_cores([5], tmp_path)] == [(5, mhz)]


@pytest.mark.parametrize("host_ip", [None, "127.0.0.1"])
def test_this_machine_offers_the_scheduler_some_of_everything(tmp_path, host_ip):
    settings = ClientSettings(data_dir=tmp_path, servers=(), node_pool="gpu", host_ip=host_ip)

    node = fingerprint(settings, Identity("id", "secret"), ["raw_exec"])

    capacity = Capacity.of(node)
    assert min(capacity.cpu_mhz, capacity.memory_mb, capacity.disk_mb) > 0
    assert node.attributes["cpu.totalcompute"] == str(capacity.cpu_mhz)
    assert node.attributes["cpu.numcores"] == str(len(capacity.core_mhz))
    assert capacity.addresses == {"default": host_ip or node.attributes["unique.network.ip-address"]}
    assert (node.usable_drivers(), node.node_pool) == (["raw_exec"], "gpu")
