"""Scheduled snapshots, on a real server whose clock the test moves."""

import errno
import stat
from unittest.mock import AsyncMock, Mock

import pytest

from corral.config.settings import ServerSettings, SettingsError
from corral.fsm.records.base import HOUR
from corral.server import forwarding
from corral.server.archives import schedule
from corral.server.archives.schedule import Schedule, ScheduledSnapshots
from corral.server.metrics import Metrics
from support.api import eventually, free_address, running_api, running_server


class Saving:
    """An hourly schedule that keeps two. A new one knows nothing, as after a restart."""

    def __init__(self, server, folder):
        server.metrics.registry = Metrics().registry
        self.server, self.folder = server, folder
        self.snapshots = ScheduledSnapshots(server, Schedule(folder, 3600, 2))

    async def after(self, hours):
        self.server.clock.step(round(hours * HOUR))
        await self.snapshots.save_if_due()
        return sorted(self.folder.iterdir()) if self.folder.exists() else []

    def metric(self, name):
        return self.server.metrics.registry.get_sample_value(f"corral_snapshot_{name}")


@pytest.fixture
async def saving(api, tmp_path):
    await eventually(lambda: api.server.state.cluster_id)
    return Saving(api.server, tmp_path / "backups")


async def test_a_snapshot_is_private_and_can_be_restored(api, saving):
    await api.run_job()
    [file] = await saving.after(0)
    await api.call("DELETE", "job/web?purge=true")

    async with api.session.put(f"{api.url}/v1/operator/snapshot", data=file.read_bytes()) as reply:
        assert reply.status == 200

    assert await api.ids("jobs") == ["web"]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, saving.folder)] == [0o600, 0o700]


async def test_a_restart_keeps_to_the_schedule_unless_the_newest_is_damaged(saving):
    [first] = await saving.after(0)
    saved_at = saving.metric("last_success_timestamp_seconds")

    restarted = Saving(saving.server, saving.folder)
    assert await restarted.after(0.4) == [first]
    assert restarted.metric("last_success_timestamp_seconds") == saved_at > 0

    first.write_bytes(first.read_bytes()[:-20])
    assert len(await Saving(saving.server, saving.folder).after(0.4)) == 2


@pytest.mark.parametrize(("has_worked", "pause_s"), [(True, 0.1), (False, 60)])
async def test_only_a_failure_puts_off_one_that_is_due(saving, monkeypatch, has_worked, pause_s):
    clock = Mock(time_ns=lambda: HOUR, sleep=AsyncMock(side_effect=[None, EOFError]))
    monkeypatch.setattr(saving.snapshots, "_server", Mock(clock=clock))
    monkeypatch.setattr(saving.snapshots, "save_if_due", AsyncMock(return_value=has_worked))

    with pytest.raises(EOFError):
        await saving.snapshots.run()

    clock.sleep.assert_called_with(pause_s)


async def test_only_its_own_oldest_are_removed(saving):
    [first] = await saving.after(0)
    cluster, stamp = saving.server.state.cluster_id[:8], "20200101T000000Z"
    names = (
        "notes.txt",
        f"{first.name}.keep",
        f"corral-0therid0-one-{stamp}.snap",
        f"corral-{cluster}-one-more-{stamp}.snap",
        f"corral-{cluster}-one-20209999T000000Z.snap",
        f"corral-{cluster}-one-29990101T000000Z.snap",
    )
    foreign = {saving.folder / each for each in names}
    for each in foreign:
        each.write_text("not ours")
    (saving.folder / f".corral-{cluster}-one-partial").write_text("left by a crash")

    await saving.after(1)
    left = set(await saving.after(1))

    assert foreign < left and len(left - foreign) == 2 and first not in left


async def test_a_failure_is_counted_leaves_no_part_and_removes_nothing(saving, monkeypatch):
    await saving.after(0)
    good = await saving.after(1)
    saved_at = saving.metric("last_success_timestamp_seconds")

    def fill_up(out, *_, **__):
        out.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    for failing in (fill_up, lambda out, *_, **__: out.write(b"garbled")):
        monkeypatch.setattr(schedule, "write_archive", failing)
        assert await saving.after(1) == good
    assert (saving.metric("failures_total"), saving.metric("last_success_timestamp_seconds")) == (2, saved_at)


async def test_a_server_without_a_leader_saves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(forwarding, "PATIENCE_S", 0.01)
    async with running_server(tmp_path / "data", absent_peers=[free_address()]) as server:
        saving = Saving(server, tmp_path / "backups")

        assert (await saving.after(0), saving.metric("failures_total")) == ([], 1)


async def test_a_cluster_that_starts_afresh_keeps_the_lost_ones_snapshots(saving, tmp_path):
    lost = set(await saving.after(0))
    async with running_api(tmp_path / "empty") as api:
        await eventually(lambda: api.server.state.cluster_id)
        afresh = Saving(api.server, saving.folder)
        for _ in range(3):
            left = set(await afresh.after(1))

    assert lost < left and len(left) == 3


@pytest.mark.parametrize("fields", [{"snapshot_keep": 0}, {"snapshot_interval_s": 0.5}])
def test_settings_that_would_keep_nothing_are_refused(tmp_path, fields):
    with pytest.raises(SettingsError, match="at least 1"):
        ServerSettings(data_dir=tmp_path, **fields)
