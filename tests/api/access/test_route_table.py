"""Every route, tried with every kind of token."""

import re
import uuid

from corral.api.call import Permission
from corral.api.routes import absent
from corral.api.routes.table import ROUTER
from support.api import job_json
from support.guarded import JOIN_KEY, Caller, variable_rule

# The parts of "submit-job", each with what it opens on Nomad 1.11.3.
PARTS = {
    "register-job": "PUT jobs job/ID",
    "plan-job": "PUT job/ID/plan",
    "deregister-job purge-job": "DELETE job/ID",
    "revert-job": "PUT job/ID/revert",
    "stable-job": "PUT job/ID/stable",
    "tag-job-version": "PUT job/ID/tag \n DELETE job/ID/tag",
    "evaluate-job": "PUT job/ID/evaluate",
    "promote-deployment": "PUT deployment/promote/ID",
    "pause-deployment": "PUT deployment/pause/ID",
    "fail-deployment": "PUT deployment/fail/ID",
    "set-alloc-health-deployment": "PUT deployment/allocation-health/ID",
    "gc-allocation": "GET client/allocation/ID/gc \n PUT client/allocation/ID/gc",
}
IDLE = "unblock-deployment cancel-deployment pause-allocation delete-service-registration"
FINE = f"{' '.join(PARTS)} force-periodic-job {IDLE}"
POLICIES = {
    **{each: f'namespace "default" {{ capabilities = ["{each}"] }}' for each in FINE.split()},
    "reader": 'namespace "default" { policy = "read" }',
    "writer": 'namespace "default" { policy = "write" }',
    "scaler": 'namespace "default" { policy = "scale" }',
    "lister": 'namespace "default" { capabilities = ["list-jobs"] }',
    "logs": 'namespace "default" { capabilities = ["read-logs"] }',
    "dispatcher": 'namespace "default" { capabilities = ["dispatch-job"] }',
    "volume-keeper": 'namespace "default" { capabilities = ["host-volume-write"] }',
    "elsewhere": 'namespace "other" { policy = "write" }',
    "denied": 'namespace "default" { policy = "deny" }',
    "var-reader": variable_rule("default", "*", "read"),
    "var-writer": variable_rule("default", "*", "write", "destroy"),
    "pool-reader": 'node_pool "*" { policy = "read" }',
    "pool-writer": 'node_pool "*" { policy = "write" }',
    "node-reader": 'node { policy = "read" }',
    "node-writer": 'node { policy = "write" }',
    "agent-reader": 'agent { policy = "read" }',
    "agent-writer": 'agent { policy = "write" }',
    "operator-reader": 'operator { policy = "read" }',
    "operator-writer": 'operator { policy = "write" }',
    "backup": 'operator { capabilities = ["snapshot-save"] }',
    "key-reader": 'operator { capabilities = ["keyring-read"] }',
    "key-rotator": 'operator { capabilities = ["keyring-rotate"] }',
}
CLIENTS = " ".join(POLICIES)
KNOWN = f"{CLIENTS} anonymous joiner"
EVERYONE = f"{KNOWN} node unknown expired revoked"
READERS = "reader writer scaler"

# Who may, besides a management token. Each line is a method and paths.
TABLE = {
    EVERYONE: """
        GET status/leader status/peers openapi.json regions metrics agent/health / /ui/...
        GET /ui/alive ui/siblings
        GET /.well-known/jwks.json /.well-known/openid-configuration
        PUT acl/bootstrap acl/login acl/oidc/auth-url acl/oidc/complete-auth acl/token/onetime/exchange
        GET acl/auth-methods
        DELETE service/ID
        * var/""",
    KNOWN: """
        GET namespaces node/pools vars acl/token/self acl/policies acl/policy/self ui/access ui/cluster
        GET acl/roles
        GET ui/access/variable ui/access/submit
        PUT search search/fuzzy""",
    CLIENTS: "PUT acl/token/onetime",
    "joiner": """
        PUT nodes node/ID/heartbeat node/ID/allocations node/ID/volumes
        GET node/ID/tunnel node/ID/relay node/ID/disk node/ID/identity""",
    READERS: """
        GET job/ID job/ID/versions job/ID/summary job/ID/allocations job/ID/evaluations job/ID/deployment
        GET job/ID/deployments job/ID/submission job/ID/scale job/ID/explain job/ID/services
        GET deployments deployment/ID deployment/allocations/ID services service/ID scaling/policies
        GET evaluations evaluation/ID evaluation/ID/allocations allocations allocation/ID
        GET allocation/ID/services client/allocation/ID/stats client/allocation/ID/checks
        GET ui/job/ID/allocations ui/job/ID/health job/ID/actions queue usage
        GET ui/job/ID/indexes ui/job/ID/launches ui/allocation/ID ui/running ui/services""",
    f"{READERS} elsewhere": """
        GET scaling/policy/ID
        PUT validate/job""",
    f"{READERS} node-reader node-writer pool-reader pool-writer": "GET event/stream",
    "reader writer lister": "GET jobs ui/jobs",
    "reader writer": "PUT jobs/parse",
    "reader writer volume-keeper": "GET volumes volume/host/ID volumes/claims",
    "writer elsewhere volume-keeper": "PUT volume/host/create",
    "volume-keeper": """
        PUT volume/host/register
        DELETE volume/host/ID volume/host/ID/delete volumes/claim/ID""",
    "node": "GET node/ID/volumes node/ID/disks node/ID/disk-sources node/ID/catalogue",
    "writer": """
        PUT job/ID/retry allocation/ID/stop client/allocation/ID/restart client/allocation/ID/signal
        GET client/fs/ls/ID client/fs/stat/ID client/fs/cat/ID client/fs/readat/ID client/fs/stream/ID
        GET client/allocation/ID/exec""",
    **{f"writer {kinds}": lines for kinds, lines in PARTS.items()},
    "writer elsewhere": "GET job/ID/action",  # which names no allocation here
    "writer scaler": "PUT job/ID/scale",
    "writer dispatcher": "PUT job/ID/dispatch",
    "writer dispatcher force-periodic-job": "PUT job/ID/force",
    "writer logs": "GET client/fs/logs/ID",
    f"{READERS} lister logs dispatcher var-reader var-writer volume-keeper {FINE}": "GET namespace/ID",
    "var-reader": "GET var/ID",
    "var-writer": """
        PUT var/ID
        DELETE var/ID""",
    "pool-reader pool-writer": "GET node/pool/ID",
    "pool-writer": """
        PUT node/pools node/pool/ID
        DELETE node/pool/ID""",
    "node-reader node-writer": """
        GET nodes node/ID agent/members client/metadata client/stats
        GET ui/nodes ui/node/ID ui/node/ID/allocations""",
    "node-reader node-writer node": "GET node/ID/allocations",
    "node-writer": """
        PUT node/ID/eligibility node/ID/drain node/ID/evaluate client/metadata client/gc
        GET client/gc
        PUT node/ID/purge acl/identity/client-introduction-token""",
    "agent-reader agent-writer": "GET agent/self agent/servers agent/monitor",
    "agent-writer": "PUT agent/force-leave agent/join",
    "operator-reader operator-writer": "GET operator/scheduler/configuration operator/autopilot/health",
    "operator-writer": "PUT operator/scheduler/configuration",
    "backup": "GET operator/snapshot",
    "operator-reader operator-writer key-reader": "GET operator/keyring/keys",
    "operator-writer key-rotator": "PUT operator/keyring/rotate",
    "reader": "GET acl/token/ID acl/policy/ID",  # its own
    "": """
        GET operator/raft/configuration acl/tokens node/pool/ID/nodes node/pool/ID/jobs
        PUT namespace namespace/ID operator/raft/peer operator/raft/transfer-leadership operator/snapshot
        PUT operator/snapshot/plan
        PUT system/reconcile/summaries acl/token acl/token/ID acl/policy/ID system/gc
        GET acl/role/ID acl/role/name/ID acl/auth-method/ID acl/binding-rules acl/binding-rule/ID
        PUT acl/role acl/role/ID acl/auth-method acl/auth-method/ID acl/binding-rule acl/binding-rule/ID
        DELETE acl/role/ID acl/auth-method/ID acl/binding-rule/ID
        DELETE namespace/ID operator/raft/peer acl/token/ID acl/policy/ID""",
}
ROWS = [
    (method, path, {"management", *kinds.split()})
    for kinds, lines in TABLE.items()
    for method, *paths in map(str.split, lines.strip().splitlines())
    for path in paths
]


def test_every_route_declares_its_permission_and_is_in_the_table():
    served = [route for route in ROUTER.routes if route not in absent.ROUTES]

    assert [route.path for route in ROUTER.routes if not isinstance(route.permission, Permission)] == []
    assert sorted(
        (route.method, re.sub("{.*}", "ID", route.path.removeprefix("/v1/"))) for route in served
    ) == sorted((method, path) for method, path, _ in ROWS)


async def test_each_kind_of_token_gets_through_just_where_the_table_says(root):
    node = await root.add_node()
    evaluation = await root.run_job()
    [alloc] = await root.get("allocations")
    callers = {kind: await root.holder_of(rules, kind) for kind, rules in POLICIES.items()}
    callers |= {
        "management": root,
        "anonymous": Caller(root, ""),
        "joiner": Caller(root, "", **{"X-Corral-Join-Key": JOIN_KEY}),
        "unknown": Caller(root, str(uuid.uuid4())),
        "expired": await root.holder_of(POLICIES["writer"], ExpirationTTL=1),
        "revoked": await root.holder_of(POLICIES["writer"]),
        "node": Caller(root, node["SecretID"]),
    }
    await root.call("DELETE", f"acl/token/{callers['revoked'].accessor}")
    ids = {
        "node/pool": "pool",
        "node": node["ID"],
        "ui/node": node["ID"],
        "ui/allocation": alloc["ID"],
        "evaluation": evaluation["ID"],
        "deployment": evaluation["DeploymentID"],
        "allocation": alloc["ID"],
        "client": alloc["ID"],
        "namespace": "default",
        "acl/token": callers["reader"].accessor,
        "acl/policy": "reader",
        "": "web",
    }
    body = {"Items": {"a": "b"}, "Name": "pool", "SecretID": node["SecretID"]}

    wrong = []
    for method, pattern, allowed in ROWS:
        path = pattern.replace("ID", next(each for start, each in ids.items() if pattern.startswith(start)))
        method = method.replace("*", "GET")
        sent = {"Job": job_json()} if path in ("jobs", "job/web", "job/web/plan") else body
        for kind in sorted(callers, key=allowed.__contains__):
            if ((status := await callers[kind].status(method, path, sent)) != 403) != (kind in allowed):
                wrong.append((method, pattern, kind, status))
    assert wrong == []


async def test_a_token_that_may_only_stop_a_job_cannot_purge_it(root):
    await root.put("jobs", {"Job": job_json()})
    stopper, purger = [await root.holder_of(POLICIES[each], each) for each in ("deregister-job", "purge-job")]

    assert await stopper.status("DELETE", "job/web?purge=true") == 403
    assert await stopper.status("DELETE", "job/web?purge=false") == 200
    assert await purger.status("DELETE", "job/web?purge=true") == 200
    assert await root.get("jobs") == []


async def test_a_part_of_submit_job_holds_only_in_its_namespace(root):
    await root.put("namespace/other", {"Name": "other"})
    caller = await root.holder_of('namespace "other" { capabilities = ["register-job", "plan-job"] }')

    for path in "jobs", "job/web/plan":
        assert await caller.status("PUT", path, {"Job": job_json()}) == 403
        assert await caller.status("PUT", path, {"Job": job_json() | {"Namespace": "other"}}) == 200
