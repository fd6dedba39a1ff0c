"""Feasibility and fit, written plainly: one node at a time, from the records, with no cache or index.

It shares no code with the scheduler or with `fsm.fit`, so that the two can be compared.
"""

import re
from collections import Counter
from fnmatch import fnmatchcase

from support.invariants import check_planning_again_changes_nothing, partial_gangs


def value_of(target, node):
    for prefix, table in (("${attr.", node.attributes), ("${meta.", node.meta)):
        if target.startswith(prefix):
            return table.get(target[len(prefix) : -1])
    fields = {
        "${node.unique.name}": node.name,
        "${node.class}": node.node_class,
        "${node.datacenter}": node.datacenter,
    }
    return fields.get(target, target)


def meets(constraint, node):
    """For the operands that `generate` uses. Versions there have three numbers and one bound."""
    left, right = value_of(constraint.l_target, node), value_of(constraint.r_target, node)
    match constraint.operand:
        case "distinct_hosts" | "distinct_property":
            return True
        case "is_set":
            return left is not None
        case "is_not_set":
            return left is None
        case "!=":
            return left != right
        case _ if left is None or right is None:
            return False
        case "=":
            return left == right
        case ">=":
            return int(left) >= int(right)
        case "regexp":
            return re.search(right, left) is not None
        case "set_contains":
            return all(item in left.split(",") for item in right.split(","))
        case "set_contains_any":
            return any(item in left.split(",") for item in right.split(","))
        case "version" | "semver":
            return [*map(int, left.split("."))] >= [*map(int, right.removeprefix(">= ").split("."))]
    raise ValueError(constraint)


def is_in_scope(job, node):
    in_datacenters = any(fnmatchcase(node.datacenter, pattern) for pattern in job.datacenters)
    return in_datacenters and job.node_pool in ("all", node.node_pool)


def strays(state, job):
    """Its live allocations on nodes that both their own version and the current one rule out."""
    if job.type == "batch":
        return []  # which is left to finish
    return [
        alloc
        for alloc in state.allocs_of_job(job.key)
        if alloc.live and not any(is_in_scope(each, state.nodes[alloc.node_id]) for each in (job, alloc.job))
    ]


def check_nothing_rests_astray(state, job):
    """A service runs on while its replacement waits for room."""
    for alloc in strays(state, job):
        is_moving = job.type == "service" and state.summaries[job.key].summary[alloc.group].queued
        assert is_moving, f"{alloc.name} rests on {alloc.node_id}, outside its pool or datacenters"


def is_feasible(job, group, node):
    constraints = [*job.constraints, *group.constraints, *(c for t in group.tasks for c in t.constraints)]
    return (
        node.status == "ready"
        and not node.is_overdue
        and node.scheduling_eligibility == "eligible"
        and is_in_scope(job, node)
        and all(t.driver in node.drivers and node.drivers[t.driver].healthy for t in group.tasks)
        and all(meets(constraint, node) for constraint in constraints)
        and all(
            any(each.answers_to(request.name) for each in node.node_resources.devices)
            for task in group.tasks
            for request in task.resources.devices
        )
    )


def live_allocs(state):
    return [
        alloc
        for alloc in state.allocs.by_id.values()
        if alloc.desired_status == "run" and alloc.client_status in ("pending", "running")
    ]


def holders(state):
    """Those that hold room, which is also kept for what a silent node may still run."""
    return [*live_allocs(state), *(each for each in state.allocs.by_id.values() if each.is_disconnected)]


def free_on(node, allocs):
    """What the node has left beside these allocations: MHz, memory, disk, cores by id, and closed ports."""
    has, reserved = node.node_resources, node.reserved_resources
    topology = has.processors.topology
    cores = {core.id: core.base_speed or core.guess_speed for core in topology.cores if not core.disable}
    mhz = (topology.override_total_compute or sum(cores.values())) - reserved.cpu.cpu_shares
    memory = has.memory.memory_mb - reserved.memory.memory_mb
    disk = has.disk.disk_mb - reserved.disk.disk_mb
    closed = [int(port) for port in reserved.networks.reserved_host_ports.split(",") if port]
    speeds = dict(cores)
    for alloc in allocs:
        if alloc.node_id == node.id:
            group = alloc.job.group(alloc.group)
            mhz -= sum(task.resources.cpu for task in group.tasks)
            memory -= sum(task.resources.memory_mb for task in group.tasks)
            disk -= group.ephemeral_disk.size_mb
            closed += [port.value for port in alloc.resources.ports]
            for core in alloc.resources.cores:
                assert core in cores, f"core {core} of {node.id} is given twice, or is not there"
                mhz -= speeds[core]
                del cores[core]
    return mhz, memory, disk, cores, closed


def fits(group, node, allocs):
    mhz, memory, disk, cores, closed = free_on(node, allocs)
    wanted_cores = sum(task.resources.cores for task in group.tasks)
    static = [port.value for network in group.networks for port in network.reserved_ports]
    dynamic = sum(len(network.dynamic_ports) for network in group.networks)
    span = range(node.node_resources.min_dynamic_port, node.node_resources.max_dynamic_port + 1)
    return (
        len(cores) >= wanted_cores
        and sum(t.resources.cpu for t in group.tasks) + sum(sorted(cores.values())[:wanted_cores]) <= mhz
        and sum(task.resources.memory_mb for task in group.tasks) <= memory
        and group.ephemeral_disk.size_mb <= disk
        and not any(port in closed for port in static)
        and sum(port not in closed and port not in static for port in span) >= dynamic
        and has_devices(group, node, allocs)
    )


def has_devices(group, node, allocs):
    """Each request by itself, which is exact for a group that has one."""
    held = device_shares(each for each in allocs if each.node_id == node.id)
    free = [
        1000 - held[model.id, each.id] for model in node.node_resources.devices for each in model.instances
    ]
    requests = (each for task in group.tasks for each in task.resources.devices)
    return all(sum(n >= round(1000 * (each.fraction or 1)) for n in free) >= each.count for each in requests)


def is_colocated(state, job, node, allocs):
    if not (job.colocate and job.colocate.mode == "require"):
        return True
    own = (
        a for a in allocs if a.job.key == job.key and a.desired_status == "run" and a.node_id in state.nodes
    )
    values = [(a.job.colocate, value_of(job.colocate.attribute, state.nodes[a.node_id])) for a in own]
    counts = Counter(v for rule, v in values if v and rule == job.colocate) or Counter(
        v for _, v in values if v
    )
    value = value_of(job.colocate.attribute, node)
    return bool(value) and (not counts or value == max(sorted(counts), key=counts.get))


def is_distinct(state, job, group, node, allocs):
    own = [alloc for alloc in allocs if alloc.job.key == job.key]
    scopes = [(job.constraints, own), (group.constraints, [a for a in own if a.group == group.name])]
    for constraints, others in scopes:
        for constraint in constraints:
            if constraint.operand == "distinct_hosts" and any(a.node_id == node.id for a in others):
                return False
            if constraint.operand == "distinct_property":
                value = value_of(constraint.l_target, node)
                same = sum(value_of(constraint.l_target, state.nodes[a.node_id]) == value for a in others)
                if value is None or same >= int(constraint.r_target or 1):
                    return False
    return True


def can_place(state, job, group, node, allocs):
    return (
        is_feasible(job, group, node)
        and fits(group, node, allocs)
        and is_distinct(state, job, group, node, allocs)
        and is_colocated(state, job, node, allocs)
        and may_share([job, *(alloc.job for alloc in allocs if alloc.node_id == node.id)])
    )


def may_share(jobs):
    """One for each allocation on a node. System jobs belong to the node, and are no tenants."""
    jobs = [job for job in jobs if job.type not in ("system", "sysbatch")]
    return len(jobs) < 2 or all(job.sole_tenancy != "require" for job in jobs)


def device_shares(allocs):
    """The thousandths of each device that these hold, by what their jobs ask for."""
    shares = Counter()
    for alloc in allocs:
        for task, held in zip(alloc.task_group.tasks, alloc.resources.tasks, strict=True):
            for request, given in zip(task.resources.devices, held.devices, strict=True):
                for each in given.device_ids:
                    shares[given.model, each] += round(1000 * (request.fraction or 1))
    return shares


def check_safety(state):
    """No node gives more than it has, and no index is live twice."""
    allocs = holders(state)
    for node in state.nodes.values():
        mhz, memory, disk, _, closed = free_on(node, allocs)
        assert min(mhz, memory, disk) >= 0, f"{node.id} is overcommitted"
        given = device_shares(a for a in allocs if a.node_id == node.id)
        assert max(given.values(), default=0) <= 1000, f"a device of {node.id} is overcommitted"
        assert len(closed) == len(set(closed)), f"a port of {node.id} is given twice"
        assert may_share([a.job for a in allocs if a.node_id == node.id]), (
            f"{node.id} has a sole tenant, and more"
        )
    slots = Counter(
        (a.job.key, a.group, a.node_id if a.job.is_system else a.index, a.is_canary) for a in allocs if a.live
    )
    doubled = [slot for slot, n in slots.items() if n > 1]
    assert not doubled, f"live twice: {doubled}"
    assert not (partial := partial_gangs(state)), f"only part of these gangs is live: {partial}"
    for key in state.summaries:
        job = state.job(key)
        for group in job.task_groups if job.type == "batch" else ():
            own = [a for a in state.allocs_of_job(key) if a.job is job and a.group == group.name]
            live = [alloc.index for alloc in own if alloc.live]
            assert len(live) <= (group.parallelism or group.count), f"{key} is past its parallelism"
            assert not any(has_succeeded(a) and a.index in live for a in own), f"{key} repeats a success"


def has_succeeded(alloc):
    return (alloc.desired_status, alloc.client_status) == ("run", "complete")


def check_nothing_queued_fits(state, job):
    """Neither a new allocation, nor the replacement of an outdated one."""
    allocs = holders(state)
    if any(g.volumes for g in job.task_groups) or any(
        task.resources.numa or task.resources.devices for g in job.task_groups for task in g.tasks
    ):
        return None  # which `fits` does not judge; planning the job again does
    if job.gang:
        return check_gang_does_not_plainly_fit(state, job, allocs)
    for group in job.task_groups:
        own = [
            alloc for alloc in allocs if alloc.live and alloc.job.key == job.key and alloc.group == group.name
        ]
        outdated = [alloc for alloc in own if alloc.job.job_modify_index != job.job_modify_index]
        leaving = [
            alloc for alloc in own if alloc in outdated or alloc.migrate or alloc in strays(state, job)
        ]
        vacant = state.summaries[job.key].summary[group.name].queued > len(leaving)
        for without in [*leaving, *([None] if vacant else [])]:
            others = [alloc for alloc in allocs if alloc is not without]
            at_home = (node for node in state.nodes.values() if is_colocated(state, job, node, allocs))
            roomy = [node.id for node in at_home if can_place(state, job, group, node, others)]
            assert not roomy, f"{job.id}.{group.name} waits, but would fit on {roomy}"
    return None


def check_gang_does_not_plainly_fit(state, job, allocs):
    """To fit a gang is hard in general. It is plain if each member could have a node to itself."""
    summary = state.summaries[job.key].summary
    waiting = [group for group in job.task_groups if summary[group.name].queued]
    if waiting and not any(c.operand == "distinct_property" for g in waiting for c in job.constraints_on(g)):
        roomy = [
            n.id for n in state.nodes.values() if all(can_place(state, job, g, n, allocs) for g in waiting)
        ]
        if job.colocate and job.colocate.mode == "require":
            values = [value_of(job.colocate.attribute, state.nodes[each]) for each in roomy]
            roomy = [
                n for n, value in zip(roomy, values, strict=True) if value == max(values, key=values.count)
            ]
        assert len(roomy) < sum(summary[g.name].queued for g in waiting), (
            f"{job.id} waits, but fits on {roomy}"
        )


def has_limit(state, job):
    share = state.namespaces[job.namespace].share
    return bool(share and share.limit)


def check_at_rest(state, now_ns, reservation, *, first_level_until=0, is_kept_for=lambda _: False):
    """Every evaluation has ended, waits for its time, or is blocked; and none that is blocked would fit.

    That is, where its team's limit allows, and unless the leader's `reservation` may be keeping it out.
    Nor may batch work take room under the limit that `is_kept_for` another waiting job of its team.
    Up to the index `first_level_until`, neither a system job's failure nor a node's move made an evaluation.
    """
    check_safety(state)
    assert reservation is None or state.has_open_eval(reservation.job), "room is kept for no one"
    assert not [e for e in state.open_evals() if e.status == "pending" and e.wait_until_ns <= now_ns]
    blocked = Counter(each.job_key for each in state.open_evals() if each.status == "blocked")
    for key in dict.fromkeys(
        [*state.job_versions, *(alloc.job.key for alloc in live_allocs(state)), *blocked]
    ):
        job = state.job(key)
        if job is None or job.stop or state.summaries[key].run.outcome or not job.schedulable:
            assert not state.has_live_alloc(key) and not blocked[key], f"{key} is stopped, but not done"
            continue
        queued = sum(group.queued for group in state.summaries[key].summary.values())
        assert blocked[key] == bool(queued), f"{key} has {queued} queued, and {blocked[key]} blocked"
        may_be_kept_out = reservation is not None and not reservation.admits(key, job.run_ns, now_ns)
        if job.type == "batch" and has_limit(state, job):
            may_be_kept_out |= any(
                each[0] == key[0] and each != key and is_kept_for(each) for each in +blocked
            )
        is_unaware = state.summaries[key].plan_index <= first_level_until and (
            strays(state, job) or (job.is_system and any(a.ended for a in state.allocs_of_job(key)))
        )
        if is_unaware:
            continue
        check_nothing_rests_astray(state, job)
        if not may_be_kept_out:
            check_planning_again_changes_nothing(state, job, now_ns)
        deployment = state.deployment_of(job)
        if deployment and deployment.status != "successful":
            continue  # it holds some changes back on purpose
        if any(a.is_disconnected or a.client_status == "unknown" for a in state.allocs_of_job(key)):
            continue  # some indexes may be waiting for their node
        if awaited := state.summaries[key].run.awaited:
            assert not state.has_open_eval(key) and not state.has_live_alloc(key), (
                f"{key} is held, yet active"
            )
            for each in awaited:
                other = state.job((job.namespace, each.job))
                assert other and not other.stop and other.job_modify_index < job.job_modify_index
                assert not state.summaries[other.key].run.outcome, f"{key} waits for a run that is over"
            continue
        if job.is_system:
            if job.type == "system" and not (may_be_kept_out or has_limit(state, job)):
                check_on_every_node(state, job)
            continue
        own = state.allocs_of_job(key)
        backs_off = any(each.status == "pending" for each in state.evals_of_job(key))
        for group in job.task_groups:
            # An index that this version has ended is for the reschedule policy, or is done.
            taken = {
                alloc.index
                for alloc in own
                if alloc.group == group.name and alloc.job is job and alloc.desired_status == "run"
            }
            missing = group.count - len(taken)  # which may have indexes from before the job shrank
            if group.parallelism:
                done = sum(has_succeeded(a) and a.job is job and a.group == group.name for a in own)
                missing = min(missing, group.parallelism - (len(taken) - done))
            if not (job.gang and backs_off):
                assert missing <= state.summaries[key].summary[group.name].queued, f"{key} lacks allocations"
        if not (may_be_kept_out or has_limit(state, job)):
            check_nothing_queued_fits(state, job)


def check_on_every_node(state, job):
    allocs = holders(state)
    for group in (group for group in job.task_groups if group.count and not group.volumes):
        own = [a for a in state.allocs_of_job(job.key) if a.group == group.name and a.desired_status == "run"]
        served = {alloc.node_id for alloc in own}  # or it has ended there, and waits out its delay
        left = [
            n.id
            for n in state.nodes.values()
            if n.id not in served and can_place(state, job, group, n, allocs)
        ]
        assert not left, f"{job.id}.{group.name} is missing from {left}"
