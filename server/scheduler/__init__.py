"""Turns evaluations into plans.

worker       takes evaluations from the broker, and sees their plans through Raft
planner      one evaluation -> one plan
reconcile    what to stop, update and place
gang         room for all of a gang, or for none of it
placer       where to place it: bin-packing, affinities and alignment
assign       what it gets there: ports, and by `numa` and `devices` its cores, memory and devices
balance      spreads, distinct_hosts and distinct_property
feasibility  which nodes a group may use at all (by `operators` and `versions`)
fleet        the nodes as columns, counting plans that are not yet committed
room         which blocked evaluations could fit
explain      why a job is not fully placed
"""
