import subprocess
from types import SimpleNamespace

import psutil
import pytest

from corral.client.drivers.driver import DriverHealth
from corral.client.node.fingerprint import fingerprint, with_drivers
from corral.client.state.store import NodeIdentity
from corral.config.settings import ClientSettings
from corral.config.values import Address
from corral.fsm.resources.fit import Capacity
from corral.fsm.resources.scalars import BANDWIDTH, CPU, DISK, MEMORY


@pytest.mark.parametrize("host_ip", [None, "127.0.0.1"])
def test_this_machine_offers_the_scheduler_some_of_everything(tmp_path, host_ip):
    settings = ClientSettings(data_dir=tmp_path, servers=(), node_pool="gpu", host_ip=host_ip)
    drivers = {"raw_exec": DriverHealth(), "docker": DriverHealth("no engine answers")}

    node = with_drivers(fingerprint(settings, NodeIdentity("id", "secret")), drivers)

    capacity = Capacity.of(node)
    assert min(capacity.amounts[CPU], capacity.amounts[MEMORY], capacity.amounts[DISK]) > 0
    assert node.attributes["cpu.usablecompute"] == str(capacity.amounts[CPU])
    assert node.attributes["cpu.reservablecores"] == str(len(capacity.core_mhz))
    assert capacity.addresses == {"default": host_ip or node.attributes["unique.network.ip-address"]}
    assert (node.usable_drivers(), node.node_pool) == (["raw_exec"], "gpu")


@pytest.mark.parametrize(("host", "advertised"), [("0.0.0.0", "127.0.0.9"), ("127.0.0.2", "127.0.0.2")])
def test_a_node_advertises_an_address_that_can_be_dialled(tmp_path, host, advertised):
    settings = ClientSettings(data_dir=tmp_path, servers=(), host_ip="127.0.0.9", http=Address(host, 4676))

    assert fingerprint(settings, NodeIdentity("id", "secret")).http_addr == f"{advertised}:4676"


@pytest.mark.parametrize(
    ("measured", "given", "speed"), [(25_000, None, 25_000), (0, None, 1000), (25_000, 100, 100)]
)
def test_bandwidth_is_what_is_set_or_else_the_links_speed(tmp_path, monkeypatch, measured, given, speed):
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {"lo": SimpleNamespace(speed=measured)})
    settings = ClientSettings(data_dir=tmp_path, servers=(), host_ip="127.0.0.1", network_speed=given)

    node = fingerprint(settings, NodeIdentity("id", "secret"))

    assert Capacity.of(node).amounts[BANDWIDTH] == speed


def test_the_storage_volume_is_what_df_names(tmp_path):
    node = fingerprint(ClientSettings(data_dir=tmp_path, servers=()), NodeIdentity("id", "secret"))

    listed = subprocess.check_output(["df", "--output=source", tmp_path], text=True).split()
    assert node.attributes["unique.storage.volume"] == listed[-1]
