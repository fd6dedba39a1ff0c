"""What is played on both schedulers, all at once. Each scenario has jobs of its own.

There are two nodes in dc1. The one in dc2 is the drain's.
"""

import base64
import json

from system.compat.refusals import bad_requests, missing_things
from system.compat.rendering import render_a_template
from system.compat.steps import (
    QUICK,
    SECOND,
    allocations,
    canary_is_healthy,
    deploy,
    deployment,
    evaluation,
    job,
    register,
    versions,
)

DATACENTERS = ("dc1", "dc1", "dc2")
OF_THE_MACHINE = "Attributes", "Meta", "NodeResources", "Drivers", "ComputedClass"


async def registration(site):
    spec = job("plain", group={"Count": 2, "Networks": [{"DynamicPorts": [{"Label": "http"}]}]})
    source = {"Source": "the text", "Format": "hcl2"}
    receipt = await site.put("jobs", {"Job": spec, "Submission": source}, "receipt")
    await evaluation(site, receipt, "evaluation")
    first = await deployment(site, "plain", 0, step="deployment")
    stub, _ = await allocations(site, "plain", "allocations", running=2)
    site.note("allocation stub", stub)
    await site.get(f"allocation/{stub['ID']}", "allocation")
    stored = await site.get("job/plain", "job")
    await site.get("jobs?prefix=plain", "job list")
    await site.get("job/plain/summary", "summary")
    await site.get("job/plain/submission?version=0", "submission")
    site.note("in the deployment", len(await site.get(f"deployment/allocations/{first['ID']}")))

    for step, same in (("unchanged", spec), ("sent back", stored)):
        again = await register(site, same)
        await evaluation(site, again)
        site.note(step, {"HasStoredIndex": again["JobModifyIndex"] == stored["JobModifyIndex"]})
        await versions(site, "plain", f"versions when {step}")
    site.note("deployments", len(await site.get("job/plain/deployments")))
    await allocations(site, "plain", "allocations at the end", running=2)


async def updates(site):
    await deploy(site, job("updated"))
    (first,) = await allocations(site, "updated", running=1)

    await deploy(site, job("updated", group={"Count": 2}), 1, "deployment in place")
    kept, _ = await allocations(site, "updated", "updated in place", running=2)
    site.note("the first is kept", kept["ID"] == first["ID"])

    await deploy(site, job("updated", group={"Count": 2}, task={"Env": {"A": "b"}}), 2, "rolling deployment")
    await allocations(site, "updated", "replaced", running=2, complete=2)
    await versions(site, "updated", "versions")
    site.note("diffs", (await site.get("job/updated/versions?diffs=true"))["Diffs"])


async def canary_and_promotion(site):
    group = {"Update": QUICK | {"Canary": 1}}
    await deploy(site, job("canary", group=group), step="first deployment")
    await register(site, job("canary", group=group, task={"Env": {"A": "b"}}))
    waiting = await canary_is_healthy(site, "canary", "awaiting promotion")
    _, canary = await allocations(site, "canary", "beside the old", running=2)
    site.note("canary", canary["DeploymentStatus"])

    def act(verb, **body):
        return f"deployment/{verb}/{waiting['ID']}", {"DeploymentID": waiting["ID"], **body}

    for step, pause in (("paused", True), ("resumed", False)):
        await site.put(*act("pause", Pause=pause), f"receipt when {step}")
        await site.get(f"deployment/{waiting['ID']}", step)
    await site.put(*act("promote", All=True), "promotion")
    await deployment(site, "canary", 1, step="promoted")
    await allocations(site, "canary", "after promotion", running=1, complete=1)

    await site.refused("mistake, late promotion", "PUT", *act("promote", All=True))
    await site.refused("mistake, late resumption", "PUT", *act("pause", Pause=False))
    await site.refused("mistake, late failure", "PUT", *act("fail"))
    health = act("allocation-health", HealthyAllocationIDs=[canary["ID"]])
    await site.refused("mistake, late health", "PUT", *health)


async def automatic_promotion(site):
    group = {"Update": QUICK | {"Canary": 1, "AutoPromote": True}}
    await deploy(site, job("auto", group=group))
    await deploy(site, job("auto", group=group, task={"Env": {"A": "b"}}), 1, "promoted")
    await allocations(site, "auto", "after promotion", running=1, complete=1)


async def failed_update_and_revert(site):
    policies = {"RestartPolicy": {"Attempts": 0}, "ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}
    # With no progress deadline, the first unhealthy allocation fails the deployment.
    group = {"Update": QUICK | {"AutoRevert": True, "ProgressDeadline": 0}, **policies}
    await deploy(site, job("reverted", group=group))
    group["Update"] |= {"MinHealthyTime": 100 * SECOND}
    await register(site, job("reverted", group=group, script="exit 3"))
    await deployment(site, "reverted", 2, step="rollback")
    (failed,) = [each for each in await site.get("job/reverted/deployments") if each["JobVersion"] == 1]
    site.note("failed deployment", failed)
    await allocations(site, "reverted", running=1, failed=1, complete=1)
    await versions(site, "reverted", "versions")
    newest, _, oldest = (await site.get("job/reverted/versions"))["Versions"]
    site.note("rolled back", {"HasOldSubmitTime": newest["SubmitTime"] == oldest["SubmitTime"]})


async def failure_by_hand_and_revert(site):
    await deploy(site, job("failed"))
    slow = {"Update": {"Canary": 1, "MinHealthyTime": 100 * SECOND}}
    await register(site, job("failed", group=slow, task={"Env": {"A": "b"}}))
    await allocations(site, "failed", running=2)
    name = {"DeploymentID": (await deployment(site, "failed", 1, "running"))["ID"]}
    early = f"deployment/promote/{name['DeploymentID']}", name | {"All": True}
    await site.refused("mistake, early promotion", "PUT", *early, words='"g" has 0/1 healthy allocations')
    scale = {"Target": {"Group": "g"}, "Count": 2}
    words = "job scaling blocked due to active deployment"
    await site.refused("scaling during a canary", "PUT", "job/failed/scale", scale, words=words)

    await site.put(f"deployment/fail/{name['DeploymentID']}", name, "receipt of the failure")
    site.note("failed", (await deployment(site, "failed", 1, "failed"))["StatusDescription"])
    await allocations(site, "failed", "the canary is stopped", running=1, complete=1)

    back = {"JobID": "failed", "JobVersion": 0}
    await site.refused("mistake, same version", "PUT", "job/failed/revert", back | {"JobVersion": 1})
    await site.refused("mistake, no such version", "PUT", "job/failed/revert", back | {"JobVersion": 9})
    await site.refused(
        "mistake, prior version", "PUT", "job/failed/revert", back | {"EnforcePriorVersion": 7}
    )
    await site.put("job/failed/revert", back, "receipt of the revert")
    await deployment(site, "failed", 2, step="reverted")
    await site.put("job/failed/stable", back | {"JobVersion": 1, "Stable": True}, "marked stable")
    await versions(site, "failed", "versions")
    await site.put("job/failed/versions/good/tag", {"Version": 1, "Description": "works"}, "tagged")
    site.note("tag", (await site.get("job/failed/versions"))["Versions"][1]["VersionTag"])


async def blocked_then_unblocked(site):
    node, *_ = await site.get("nodes?resources=true")
    most = {"Resources": {"CPU": 10, "MemoryMB": node["NodeResources"]["Memory"]["MemoryMB"] * 6 // 10}}
    rules = [{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": "node-0"}]

    await deploy(site, job("holder", task=most, Constraints=rules))
    receipt = await register(site, job("waiter", task=most, Constraints=rules))
    first = await evaluation(site, receipt)
    site.note("queued by the evaluation", [first["Status"], first["QueuedAllocations"]])
    why = first["FailedTGAllocs"]["g"]
    site.note("why", [why["DimensionExhausted"], why["ConstraintFiltered"]])
    await site.get("job/waiter/summary", "queued")
    site.note("job status", (await site.get("job/waiter"))["Status"])

    await site.call("DELETE", "job/holder")
    (placed,) = await allocations(site, "waiter", "placed", running=1)
    waited = await site.until(f"evaluation/{placed['EvalID']}", lambda each: each["Status"] == "complete")
    site.note("unblocked", [waited["TriggeredBy"], first["BlockedEval"] == waited["ID"]])


async def too_large(site):
    spec = job("huge", "batch", group={"Count": 3}, task={"Resources": {"CPU": 10, "MemoryMB": 10**8}})
    first = await evaluation(site, await register(site, spec), "cannot place")
    blocked = await site.get(f"evaluation/{first['BlockedEval']}")
    site.note(
        "blocked", {key: blocked[key] for key in ("Status", "StatusDescription", "TriggeredBy", "Type")}
    )
    await site.put("job/huge/plan", {"Job": spec, "Diff": True}, "plan of a blocked job")


async def bandwidth(site):
    """Each node has 1,000 Mbit/s. What a task asks for is counted, and what a group asks for is not."""
    asks = {"Networks": [{"MBits": 400}]}
    task = {"Resources": {"CPU": 10, "MemoryMB": 16, **asks}}
    for name, spec in (("tasks", task), ("groups", {})):
        group = {"Count": 5} if spec else {"Count": 5, **asks}
        first = await evaluation(site, await register(site, job(name, "batch", group=group, task=spec)))
        failed = (first.get("FailedTGAllocs") or {}).get("g", {})
        site.note(f"what {name} lack", list(failed.get("DimensionExhausted", ())))
        await allocations(site, name, running=4 if spec else 5)


async def no_node_qualifies(site):
    """No freed room can wake this one, so nothing but the stop ends its wait."""
    rules = [{"LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "plan9"}]
    receipt = await register(site, job("alien", "batch", Constraints=rules, Datacenters=["*"]))
    first = await evaluation(site, receipt)
    site.note("rules that failed", list(first["FailedTGAllocs"]["g"]["ConstraintFiltered"]))

    await site.call("DELETE", "job/alien")
    ended = await site.until(f"evaluation/{first['BlockedEval']}", lambda each: each["Status"] != "blocked")
    site.note("after the stop", ended["Status"])


async def scaling(site):
    await deploy(site, job("scaled", group={"Scaling": {"Min": 0, "Max": 3}, "Count": 1}))
    await register(site, job("bounded", group={"Scaling": {"Min": 1, "Max": 1}}, Datacenters=["none"]))
    target = {"Target": {"Group": "g"}}
    receipt = await site.put("job/scaled/scale", target | {"Count": 2, "Message": "more"}, "receipt")
    site.note("trigger", (await evaluation(site, receipt))["TriggeredBy"])
    await deployment(site, "scaled", 1, step="deployment")
    await allocations(site, "scaled", running=2)
    await site.get("job/scaled/scale", "scale status")
    await site.get("scaling/policies?job=scaled", "policies")
    await site.refused("above the maximum", "PUT", "job/scaled/scale", target | {"Count": 4})
    await site.refused("below the minimum", "PUT", "job/bounded/scale", target | {"Count": 0})
    unknown = {"Target": {"Group": "x"}, "Count": 1}
    await site.refused("unknown group", "PUT", "job/scaled/scale", unknown)

    await site.put("job/scaled/scale", target | {"Count": 0})
    await allocations(site, "scaled", "scaled to nothing", complete=2)
    await site.until("job/scaled", lambda found: found["Status"] == "dead")


async def stop_and_purge(site):
    await register(site, job("stopped", group={"Update": {"MinHealthyTime": 100 * SECOND}}))
    (first,) = await allocations(site, "stopped", running=1)
    receipt = await site.put(f"allocation/{first['ID']}/stop", step="receipt of the allocation's stop")
    site.note("trigger of the allocation's stop", (await evaluation(site, receipt))["TriggeredBy"])
    await allocations(site, "stopped", "one is replaced", running=1, complete=1)

    await evaluation(site, await site.call("DELETE", "job/stopped", step="receipt"), "evaluation of the stop")
    await allocations(site, "stopped", "stopped", complete=2)
    site.note("cancelled", (await deployment(site, "stopped", 0, "cancelled"))["StatusDescription"])
    await site.until("jobs?prefix=stopped", lambda found: found[0]["Status"] == "dead", "job list")
    await versions(site, "stopped", "versions")
    await site.call("DELETE", "job/stopped")
    site.note("stopped twice", {"Version": (await site.get("job/stopped"))["Version"]})

    await site.call("DELETE", "job/stopped?purge=true", step="receipt of the purge")
    await site.refused("purged", "GET", "job/stopped")
    site.note("evaluations remain", bool(await site.get("job/stopped/evaluations")))


async def system_job(site):
    await deploy(site, job("everywhere", "system"), step="deployment")
    found = await allocations(site, "everywhere", "allocations", running=2)
    site.note("nodes", sorted(each["NodeName"] for each in found))
    await site.get("job/everywhere", "job")
    twice = {"Target": {"Group": "g"}, "Count": 2}
    await site.refused("scaled to two", "PUT", "job/everywhere/scale", twice)
    await deploy(site, job("everywhere", "system", task={"Env": {"A": "b"}}), 1, "update")
    await allocations(site, "everywhere", "replaced", running=2, complete=2)


async def batch_and_sysbatch(site):
    for kind, count in (("batch", 1), ("sysbatch", 2)):
        await register(site, job(kind, kind, script="true"))
        await allocations(site, kind, f"{kind} allocations", complete=count)
        await site.until(f"job/{kind}", lambda found: found["Status"] == "dead", f"{kind} job")
        await site.get(f"job/{kind}/summary", f"{kind} summary")
        await site.get(f"job/{kind}/deployment", f"{kind} deployment")


async def rescheduling(site):
    later = {"Attempts": 1, "Interval": 3600 * SECOND, "Delay": 600 * SECOND}
    group = {"RestartPolicy": {"Attempts": 0}, "ReschedulePolicy": later}
    await register(site, job("retried", "batch", script="exit 3", group=group))
    (failed,) = await site.until(
        "job/retried/allocations", lambda found: found and found[0]["FollowupEvalID"]
    )
    await site.get(f"evaluation/{failed['FollowupEvalID']}", "follow-up")
    site.note("task events", [each["Type"] for each in failed["TaskStates"]["t"]["Events"]])

    forced = {"JobID": "retried", "EvalOptions": {"ForceReschedule": True}}
    await site.put("job/retried/evaluate", forced, "receipt")
    await allocations(site, "retried", "forced", failed=2)


async def periodic_force(site):
    spec = job("yearly", "batch", script="true", Periodic={"Specs": ["0 0 1 1 * 2099"]})
    await site.put("job/yearly/plan", {"Job": spec}, "plan")
    await register(site, spec, "receipt")
    await site.get("job/yearly", "parent job")
    launched = await evaluation(
        site, await site.put("job/yearly/periodic/force", step="forced"), "evaluation"
    )
    await site.until(f"job/{launched['JobID']}", lambda found: found["Status"] == "dead", "child job")
    await site.get("jobs?prefix=yearly", "job list")
    await site.refused("mistake, evaluating a parent", "PUT", "job/yearly/evaluate", words="periodic")


async def dispatch(site):
    rules = {"Payload": "optional", "MetaRequired": ["who"], "MetaOptional": ["how"]}
    await register(site, job("asked", "batch", script="true", ParameterizedJob=rules), "receipt")
    path, body = "job/asked/dispatch", {"Meta": {"who": "me"}, "Payload": base64.b64encode(b"hi").decode()}
    first = await site.put(f"{path}?idempotency_token=once", body, "dispatched")
    await site.until(f"job/{first['DispatchedJobID']}", lambda found: found["Status"] == "dead", "child job")
    again = await site.put(f"{path}?idempotency_token=once", body, "repeated")
    site.note("the same child", again["DispatchedJobID"] == first["DispatchedJobID"])
    await site.get("jobs?prefix=asked", "job list")

    await site.refused("mistake, missing meta", "PUT", path, {})
    await site.refused("mistake, extra meta", "PUT", path, {"Meta": {"who": "me", "why": "so"}})
    large = body | {"Payload": base64.b64encode(bytes(16385)).decode()}
    await site.refused("mistake, large payload", "PUT", path, large, words="maximum size; 16385 > 16384")
    await site.refused("mistake, not periodic", "PUT", "job/asked/periodic/force", words="non-periodic job")


async def drain(site):
    (node,) = [each for each in await site.get("nodes") if each["Datacenter"] == "dc2"]
    path, name = f"node/{node['ID']}", {"NodeID": node["ID"]}
    site.note("node stub", node | {"Drivers": node["Drivers"]["raw_exec"]["Healthy"]})
    await deploy(site, job("resident", "system", Datacenters=["dc2"]))
    for version, datacenters in enumerate((["dc2"], ["*"])):  # it starts there, and may then leave
        await deploy(site, job("moved", group={"Migrate": QUICK}, Datacenters=datacenters), version)

    asked = {"DrainSpec": {"Deadline": 3600 * SECOND}, "Meta": {"why": "repair"}}
    await site.put(f"{path}/drain", name | asked, "receipt")
    drained = await site.until(path, lambda found: found["LastDrain"]["Status"] == "complete")
    site.note("node", {key: value for key, value in drained.items() if key not in OF_THE_MACHINE})
    old, new = await allocations(site, "moved", "migrated", running=1, complete=1)
    site.note("moved", [old["NodeID"] == node["ID"], new["NodeID"] == node["ID"], old["DesiredTransition"]])
    await allocations(site, "resident", "system job", complete=1)

    receipt = await site.put(f"{path}/eligibility", name | {"Eligibility": "eligible"})
    site.note("eligible again", receipt | {"EvalIDs": bool(receipt["EvalIDs"])})
    await allocations(site, "resident", "system job is back", running=1, complete=1)


async def plans(site):
    async def plan(step, spec):
        await site.put("job/planned/plan", {"Job": spec, "Diff": True}, step)

    answer = await site.put("job/planned/plan", {"Job": job("planned"), "Diff": True})
    site.note("plan of a new job", answer | {"Diff": answer["Diff"]["TaskGroups"][0]["Updates"]})
    await deploy(site, job("planned"))
    await plan("plan of no change", job("planned"))
    await plan("plan of more", job("planned", group={"Count": 3}))
    await plan("plan of none", job("planned", group={"Count": 0}))
    await plan("plan of a replacement", job("planned", task={"Resources": {"CPU": 20, "MemoryMB": 16}}))
    canary = {"Update": QUICK | {"Canary": 1}}
    await plan("plan of a canary", job("planned", group=canary, task={"Env": {"A": "b"}}))
    await versions(site, "planned", "versions")


async def variables(site):
    first = await site.put("var/app/db?cas=0", {"Items": {"user": "me"}}, "created")
    await site.get("var/app/db", "read")
    await site.get("vars?prefix=app", "listed")
    for step, index in (("exists", 0), ("stale", first["ModifyIndex"] - 1)):
        status, answer = await site.send("PUT", f"var/app/db?cas={index}", {"Items": {"user": "you"}})
        site.note(step, [status, json.loads(answer) if isinstance(answer, str) else answer])
    await site.put(f"var/app/db?cas={first['ModifyIndex']}", {"Items": {"user": "you"}}, "changed")
    await site.refused("deleted", "DELETE", "var/app/db")
    await site.refused("gone", "GET", "var/app/db")


async def services_and_templates(site):
    service = {"Name": "shop", "Provider": "nomad", "PortLabel": "http", "Tags": ["a"]}
    group = {"Networks": [{"DynamicPorts": [{"Label": "http"}]}], "Services": [service]}
    await deploy(site, job("served", group=group))
    await site.until("service/shop", bool, "registrations")
    await site.get("services", "listed")

    await deploy(site, job("served", group=group | {"Services": [service | {"Tags": ["b"]}]}), 1)
    await site.until("service/shop", lambda found: [each["Tags"] for each in found] == [["b"]])
    await allocations(site, "served", "retagged in place", running=1)
    await site.call("DELETE", "job/served")
    await site.until("service/shop", lambda found: found == [])
    await render_a_template(site)  # only now, since its service would show in the list above


async def the_cluster(site):
    await site.get("operator/scheduler/configuration", "scheduler")
    await site.get("regions", "regions")
    await site.put("node/pools", {"Name": "spare", "Description": "idle", "Meta": {"a": "b"}})
    await site.get("node/pools", "pools")
    await site.get("node/pool/spare/nodes", "nodes of a pool")
    await site.refused("mistake, built-in pool", "DELETE", "node/pool/default", words='node pool "default"')
    await site.put("namespace", {"Name": "team", "Description": "ours"})
    await site.get("namespaces", "namespaces")
    await register(site, job("theirs", "batch", Namespace="team", ParameterizedJob={}))
    await site.refused("mistake, namespace in use", "DELETE", "namespace/team", words="non-terminal jobs")


SCENARIOS = (
    registration,
    updates,
    canary_and_promotion,
    automatic_promotion,
    failed_update_and_revert,
    failure_by_hand_and_revert,
    blocked_then_unblocked,
    too_large,
    bandwidth,
    no_node_qualifies,
    scaling,
    stop_and_purge,
    system_job,
    batch_and_sysbatch,
    rescheduling,
    periodic_force,
    dispatch,
    drain,
    plans,
    variables,
    services_and_templates,
    the_cluster,
    missing_things,
    bad_requests,
)
