"""Real agents hand a disk over through a server, whatever goes wrong meanwhile."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from corral.api import tunnels
from corral.cli.dev.ports import free_addresses
from corral.client.agent import Agent
from corral.client.alloc.hooks import previous_disk
from corral.client.allocdir import disk_exchange
from corral.client.routes import disks
from corral.client.routes.app import serve_http
from corral.config.settings import ClientSettings
from corral.fsm.commands import SetNodeStatus
from support.agent_bench import shell
from support.api import running_api
from support.processes import eventually

# Each allocation adds a line to both parts of its disk.
SCRIPT = "echo $V >> $NOMAD_ALLOC_DIR/data/trail; echo $V >> local/trail; exec sleep 600"


class Scene:
    def __init__(self, api, root):
        self.api, self.root, self.agents, self.nodes = api, root, {}, {}

    async def start(self, name):
        [http], stop = free_addresses(1), asyncio.Event()
        settings = ClientSettings(
            name=name,
            data_dir=self.root / name,
            http=http,
            servers=(self.api.url,),
            host_ip="127.0.0.1",
            on_exit="stop",
            raw_exec=True,
            keep_allocs=0,
            keep_logs_s=0.01,
            docker_socket=self.root / "no-engine",
        )
        running = self.agents[name] = AsyncExitStack()
        agent = await running.enter_async_context(Agent.open(settings))
        await running.enter_async_context(serve_http(agent.route_context, http))
        running.push_async_callback(asyncio.wait_for, asyncio.create_task(agent.run(until=stop)), None)
        running.callback(stop.set)
        self.nodes[name] = agent.node
        await eventually(
            lambda: str(http) in (each.http_addr for each in self.api.server.state.nodes.values())
        )

    async def submit(self, version, node, disk="Migrate", **task):
        task = shell("t", SCRIPT, Env={"V": version}, Resources={"CPU": 10, "MemoryMB": 32}, **task)
        group = {
            "EphemeralDisk": {disk: True} if disk else None,
            "Constraints": [{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": node}],
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
            "Update": {"MaxParallel": 0},
        }
        await self.api.run_job(task=task, group=group)

        async def placed():
            allocs = [await self.api.get(f"allocation/{each}") for each in await self.api.ids("allocations")]
            return [
                each for each in allocs if each["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["V"] == version
            ]

        [alloc] = await eventually(placed)
        return self.root / node / "alloc" / alloc["ID"]

    async def trail(self, folder, version):
        """What the disk holds, once this version runs."""
        own = folder / "t/local/trail"
        await eventually(lambda: own.exists() and version in own.read_text(), f"version {version} to run")
        await self.reaches(folder, "running")
        assert (folder / "alloc/data/trail").read_text() == own.read_text()
        return own.read_text().split()

    async def run(self, version, node, **options):
        folder = await self.submit(version, node, **options)
        return folder, await self.trail(folder, version)

    async def reaches(self, folder, status):
        await self.api.until(f"allocation/{folder.name}", lambda each: each["ClientStatus"] == status)

    async def says(self, folder, text):
        await asyncio.wait_for(self.api.until(f"allocation/{folder.name}", lambda a: text in str(a)), 30)

    async def lose(self, name):
        await self.agents[name].aclose()
        await self.api.server.write(SetNodeStatus(self.nodes[name].id, "down"))


@pytest.fixture
async def scene(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_exchange, "RELEASE_CHECK_S", 0.02)
    monkeypatch.setattr(previous_disk, "FIRST_PAUSE_S", 0.02)
    monkeypatch.setattr(tunnels, "RETURN_S", 0.2)
    async with running_api(tmp_path / "server") as api:
        scene = Scene(api, tmp_path)
        try:
            await scene.start("a")
            await scene.start("b")
            yield scene
        finally:
            for agent in scene.agents.values():
                await agent.aclose()


@pytest.fixture
def transfers(monkeypatch):
    """While `is_broken` is set, each transfer ends with an error where the archive looks whole."""
    pack = disks.pack

    class Transfers:
        is_broken = True

    def breaking(root):
        yield from pack(root)
        if Transfers.is_broken:
            raise OSError("Input/output error")

    monkeypatch.setattr(disks, "pack", breaking)
    return Transfers


async def test_a_disk_follows_updates_on_one_node_and_to_another_and_old_copies_then_go(scene):
    first, _ = await scene.run("1", "a")
    second, trail = await scene.run("2", "a")
    assert trail == ["1", "2"]
    third, trail = await scene.run("3", "b")
    assert trail == ["1", "2", "3"]

    await scene.says(third, f'Took over the disk of allocation {second.name[:8]} on node "a"')
    await eventually(lambda: not first.exists() and not second.exists(), "the old copies to go")
    assert not (third / ".corral-incoming").exists()


async def test_a_sticky_disk_does_not_leave_its_node_and_a_plain_one_is_not_taken(scene):
    await scene.run("1", "a", disk="Sticky")
    assert (await scene.run("2", "a", disk="Sticky"))[1] == ["1", "2"]
    third, trail = await scene.run("3", "b", disk="Sticky")
    assert trail == ["3"]
    await scene.says(third, "does not set migrate")
    assert (await scene.run("4", "b", disk=None))[1] == ["4"]


async def test_the_old_copy_outlasts_broken_transfers_every_collection_and_an_heir_that_never_starts(
    scene, transfers
):
    first, _ = await scene.run("1", "a")
    second = await scene.submit("2", "b")
    await scene.says(second, "the transfer broke off")
    assert not (second / "alloc/data/trail").exists()

    await scene.agents["a"].aclose()
    await scene.start("a")
    await scene.api.server.collect_garbage()
    assert (await scene.api.call("PUT", f"client/gc?node_id={scene.nodes['a'].id}")).status == 200
    assert (await scene.api.call("PUT", f"client/allocation/{first.name}/gc")).status == 409
    third = await scene.submit("3", "b")
    await scene.reaches(second, "complete")
    await scene.api.server.collect_garbage()
    transfers.is_broken = False

    assert await scene.trail(third, "3") == ["1", "3"]


async def test_a_disk_is_found_with_an_heir_that_took_it_and_could_not_start(scene):
    await scene.run("1", "a")
    second = await scene.submit("2", "a", Config={"command": "/nonesuch"})
    await scene.reaches(second, "failed")
    assert (await scene.run("3", "b"))[1] == ["1", "3"]


async def test_a_stopped_job_finds_its_disk_again(scene):
    first, _ = await scene.run("1", "a")
    await scene.api.call("DELETE", "job/web")
    await scene.reaches(first, "complete")
    await asyncio.sleep(0.2)  # for the node to ask what it may remove
    assert (await scene.run("2", "a"))[1] == ["1", "2"]


async def test_only_the_successors_node_is_given_the_disk(scene, transfers):
    first, _ = await scene.run("1", "a")
    second = await scene.submit("2", "b")
    await scene.says(second, "Waiting")
    a, b = scene.nodes.values()

    async def status(node, secret, heir=second, source=first):
        url = f"{scene.api.url}/v1/node/{node.id}/disk?for={heir.name}&from={source.name}"
        async with scene.api.session.get(url, headers={"X-Nomad-Token": secret}) as reply:
            return reply.status

    async def has_ended():
        return await status(b, b.secret_id) != 409

    await eventually(has_ended, "the first allocation's end")
    assert await status(b, b.secret_id) == 200
    assert [await status(b, ""), await status(b, a.secret_id), await status(a, a.secret_id)] == [403] * 3
    assert await status(a, a.secret_id, heir=first, source=second) == 403
    async with scene.api.session.get(f"http://{a.http_addr}/v1/client/allocation/{first.name}/disk") as reply:
        assert reply.status == 403

    transfers.is_broken = False
    await scene.trail(second, "2")
    assert await status(b, b.secret_id) == 403


@pytest.mark.parametrize("returns", [True, False])
async def test_a_node_that_goes_down_with_the_disk_is_waited_for_a_while(
    scene, transfers, monkeypatch, returns
):
    monkeypatch.setattr(previous_disk, "PATIENCE_S", 60 if returns else 2)
    await scene.run("1", "a")
    second = await scene.submit("2", "b")
    await scene.says(second, "Waiting")
    await scene.lose("a")
    transfers.is_broken = False
    await scene.says(second, 'node "a" is down')
    if returns:
        await scene.start("a")

    assert await scene.trail(second, "2") == (["1", "2"] if returns else ["2"])
    await scene.says(second, "Took over" if returns else "Starting with an empty disk: it stays with")


async def test_a_disk_that_is_there_and_cannot_be_had_fails_the_start(scene, transfers, monkeypatch):
    monkeypatch.setattr(previous_disk, "PATIENCE_S", 0.1)
    await scene.run("1", "a")
    second = await scene.submit("2", "b")
    await scene.reaches(second, "failed")
    await scene.says(second, "cannot take over the previous disk")

    transfers.is_broken = False
    assert (await scene.run("3", "b"))[1] == ["1", "3"]
