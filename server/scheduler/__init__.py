"""Turns evaluations into plans.

worker       takes evaluations from the broker, and sees their plans through Raft
planner      one evaluation -> one plan, written into a `draft`; `system` does that for system jobs
reconcile    what to stop, update and place, as far as the `rollout` allows
gang         room for all of a gang, or for none of it
placer       where to place it: bin-packing, affinities and alignment
assign       what it gets there: ports, and by `numa` and `devices` its cores, memory and devices
evictor      where to preempt, and by `preemption` whom
balance      spreads, distinct_hosts and distinct_property
feasibility  which nodes a group may use at all (by `operators` and `versions`)
fleet        the nodes as columns, counting plans that are not yet committed
room         which blocked evaluations could fit
dry_run      what registering a job would do
explain      why a job is not fully placed
"""
