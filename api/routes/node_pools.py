from corral.api.call import Call
from corral.api.pages import Listing, scan_by_name
from corral.api.reads import Missing, Reading, whole_table
from corral.fsm.records.node_pool import NodePool
from corral.fsm.state import State


def list_pools(call: Call, state: State) -> Reading:
    prefix = call.text("prefix")
    listing: Listing[NodePool] = Listing(
        scan=lambda state, token, reverse: scan_by_name(state.node_pools, prefix, token, reverse),
        token=lambda pool: pool.name,
        view=lambda pool: pool,
    )
    return whole_table(state, "node_pools", listing)


def get_pool(call: Call, state: State) -> Reading:
    return whole_table(state, "node_pools", state.node_pools.get(call.id) or Missing("node pool not found"))
