from corral.api.call import Call
from corral.api.pages import list_by_name
from corral.api.reads import Missing, Reading, whole_table
from corral.fsm.state import State


def list_pools(call: Call, state: State) -> Reading:
    listing = list_by_name(lambda state: state.node_pools, call.text("prefix"), lambda pool: pool.name)
    return whole_table(state, "node_pools", listing)


def get_pool(call: Call, state: State) -> Reading:
    return whole_table(state, "node_pools", state.node_pools.get(call.id) or Missing("node pool not found"))
