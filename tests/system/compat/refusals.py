"""Scenarios in which the user asks for what is not there, or asks wrongly."""

from system.compat.steps import job, register


async def missing_things(site):
    nothing = "00000000-0000-0000-0000-000000000000"
    for path in (
        *(f"{kind}/{nothing}" for kind in ("allocation", "node", "evaluation", "deployment", "namespace")),
        *(f"job/none{part}" for part in ("", "/versions", "/summary", "/scale", "/submission?version=0")),
        *(f"job/none/{part}" for part in ("allocations", "evaluations", "deployments", "deployment")),
        *(f"{kind}/{nothing}/allocations" for kind in ("node", "evaluation")),
        f"deployment/allocations/{nothing}",
        "node/pool/none",
        "service/none",
        "nowhere",
    ):
        await site.refused(f"GET {path}", "GET", path)
    await site.refused("unknown namespace listed", "GET", "jobs?namespace=none")
    status, answer = await site.send("DELETE", "job/none")
    site.note("missing job deleted", {"status": status, "EvalID": answer["EvalID"]})
    await site.refused("mistake, short id", "GET", "allocation/abcd", words="alloc")
    await site.refused("odd prefix", "GET", "deployments?prefix=abcdef012")


async def bad_requests(site):
    async def registering(step, spec, words="", **more):
        await site.refused(step, "PUT", "jobs", {"Job": spec, **more}, words=words)

    await site.refused("wrong method", "DELETE", "jobs", words="Invalid method")
    await site.refused("empty body", "PUT", "jobs", b"", words="Request body is empty")
    await site.refused("no job", "PUT", "jobs", {}, words="Job must be specified")
    await site.refused(
        "other id", "PUT", "job/other", {"Job": job("bad")}, words="Job ID does not match name"
    )
    await site.refused("bad index", "GET", "jobs?index=x", words="Invalid index")
    await site.refused("bad wait", "GET", "jobs?wait=x", words="Invalid wait time")
    await site.refused("mistake, other region", "GET", "jobs?region=mars", words="No path to region")
    await registering("duration as text", job("bad", task={"KillTimeout": "5s"}), "KillTimeout")
    site.note("bad filter", (await site.send("GET", "jobs?filter=ID%20%3D"))[0])

    await registering("mistake, no groups", job("bad", TaskGroups=[]), "roups")
    await registering("mistake, unknown namespace", job("bad", Namespace="none"), "nonexistent namespace")
    await registering("mistake, unknown pool", job("lost", NodePool="none"), "nonexistent node pool")
    await registering("mistake, job is absent", job("bad"), EnforceIndex=True, JobModifyIndex=5)
    idle = job("idle", group={"Count": 0})
    await register(site, idle)
    await registering("mistake, job exists", idle, EnforceIndex=True, JobModifyIndex=0)
    words = "Enforcing job modify index 1: job exists with conflicting job modify index: "
    await registering("mistake, job has changed", idle, words, EnforceIndex=True, JobModifyIndex=1)
    await registering("mistake, other type", job("idle", "batch"), 'from type "service" to "batch"')
    await site.refused("mistake, not parameterized", "PUT", "job/idle/dispatch", {})

    await site.put("validate/job", {"Job": job("bad")}, "valid")
    for step, spec in (
        ("invalid", job("bad", TaskGroups=[])),
        ("misspelt config", job("bad", task={"Config": {"comand": "/bin/true"}})),
    ):
        answer = await site.put("validate/job", {"Job": spec})
        site.note(step, {key: bool(value) for key, value in answer.items()})
    await site.refused("nothing to validate", "PUT", "validate/job", {}, words="Job")
