import pytest

from corral.client.fingerprint import fingerprint
from corral.client.store import Identity
from corral.config.settings import ClientSettings
from corral.fsm.fit import Capacity


@pytest.mark.parametrize("host_ip", [None, "127.0.0.1"])
def test_this_machine_offers_the_scheduler_some_of_everything(tmp_path, host_ip):
    settings = ClientSettings(data_dir=tmp_path, servers=(), node_pool="gpu", host_ip=host_ip)

    node = fingerprint(settings, Identity("id", "secret"), ["raw_exec"])

    capacity = Capacity.of(node)
    assert min(capacity.cpu_mhz, capacity.memory_mb, capacity.disk_mb) > 0
    assert node.attributes["cpu.usablecompute"] == str(capacity.cpu_mhz)
    assert node.attributes["cpu.reservablecores"] == str(len(capacity.core_mhz))
    assert capacity.addresses == {"default": host_ip or node.attributes["unique.network.ip-address"]}
    assert (node.usable_drivers(), node.node_pool) == (["raw_exec"], "gpu")
