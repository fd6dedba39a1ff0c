"""The scheduler's configuration."""

from aiohttp import web

from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.api.reads import Reading
from corral.fsm.commands import ConfigureScheduler, Refused
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.web.replies import json_reply, write_reply

_CONFIG = Decoder(SchedulerConfig, ignored=())


def get_config(_call: Call, state: State) -> Reading:
    config = state.scheduler_config
    meta = {"Index": config.modify_index, "KnownLeader": True, "LastContact": 0, "NextToken": ""}
    return Reading({"SchedulerConfig": config, **meta}, config.modify_index, ("scheduler_config",))


@takes(SchedulerConfig)
async def put_config(call: Call) -> web.Response:
    """Sets the configuration. As in Nomad, a `cas` that does not match is an answer, and no error."""
    config = await call.body(_read_config)
    cas = call.number("cas") if call.text("cas") else None
    try:
        receipt = await call.write(ConfigureScheduler(config, cas))
    except Refused as refused:
        if refused.kind != "conflict":
            raise
        return json_reply({"Updated": False, "Index": call.server.state.index})
    return write_reply(receipt, Updated=True)


def _read_config(body: bytes) -> SchedulerConfig:
    return _CONFIG.convert({name: value for name, value in _CONFIG.fold(body).items() if value != ""})
