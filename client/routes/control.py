"""Restarts and signals tasks, shows health and checks, and removes what ended allocations left."""

from signal import Signals

from aiohttp import web

from corral import __version__
from corral.client.alloc.runner import AllocRunner
from corral.client.errors import NotRunning
from corral.client.routes.call import AgentCall
from corral.config.wording import did_you_mean, quoted
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import invalid
from corral.jobspec.names import REGION
from corral.web.replies import HttpError, json_reply
from corral.web.task_control import RestartRequest, SignalRequest

_RESTART = Decoder(RestartRequest, ignored=("AllocID",))
_SIGNAL = Decoder(SignalRequest, ignored=("AllocID",))
_DONE = {"Index": 0}  # clients decode the answer


async def health(call: AgentCall) -> web.Response:
    ok = call.agent.connected()
    reply = json_reply({"client": {"ok": ok, "message": "ok" if ok else "not in touch with the servers"}})
    reply.set_status(200 if ok else 500)
    return reply


async def describe_agent(call: AgentCall) -> web.Response:
    node = call.agent.node
    config = {
        "Region": REGION,
        "Datacenter": node.datacenter,
        "NodeName": node.name,
        "Version": {"Version": __version__, "VersionPrerelease": "", "VersionMetadata": "", "Revision": ""},
        "Server": {"Enabled": False},
        "Client": {"Enabled": True},
        "ACL": {"Enabled": call.agent.authorizer.acl_enabled},
    }
    return json_reply({"config": config, "member": {}, "stats": {"client": {"node_id": node.id}}})


async def restart(call: AgentCall) -> web.Response:
    asked = _RESTART.decode(call.body or b"{}")  # python-nomad sends no body
    if asked.task_name and asked.all_tasks:
        raise invalid("TaskName and AllTasks cannot both be set")
    runner_of(call, asked.task_name).restart(asked.task_name, all_tasks=asked.all_tasks)
    return json_reply(_DONE)


async def send_signal(call: AgentCall) -> web.Response:
    asked = _SIGNAL.decode(call.body)
    number = _signal_named(asked.signal or "SIGKILL")  # the default that Nomad documents
    await runner_of(call, asked.task).signal(asked.task, number)
    return json_reply(_DONE)


async def checks(call: AgentCall) -> web.Response:
    runner = call.target().runner
    return json_reply({result.id: result for result in runner.check_results()} if runner else {})


async def collect_one(call: AgentCall) -> web.Response:
    target = call.target()
    if target.runner:
        raise HttpError(409, f"allocation {target.id} has not ended, so its files are kept")
    if target.id in call.agent.allocations.collector.kept:
        raise HttpError(
            409, f"allocation {target.id} has a disk that a successor awaits, so its files are kept"
        )
    await call.agent.allocations.collect(target.id)
    return web.Response()


async def collect_all(call: AgentCall) -> web.Response:
    await call.agent.allocations.collect()
    return web.Response()


def runner_of(call: AgentCall, task: str) -> AllocRunner:
    target = call.target()
    if target.runner is None:
        raise NotRunning(f"allocation {target.id} has ended")
    if task:
        target.check_task(task)
    return target.runner


def _signal_named(name: str) -> Signals:
    full = f"SIG{name.upper().removeprefix('SIG')}"
    if full not in Signals.__members__:
        raise invalid(f"invalid signal {quoted(name)}{did_you_mean(full, Signals.__members__)}")
    return Signals[full]
