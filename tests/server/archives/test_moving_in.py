"""ACLs, variables, deployments and volumes in an archive of Nomad's."""

import json
import uuid

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from corral.api.call import AccessSettings
from corral.fsm.commands import SetNodeStatus
from corral.fsm.records.acl import JobAcl
from support.api import running_api
from support.nomad_archives import (
    ALLOC,
    JOB,
    NODE,
    SECRET,
    VERSION,
    alloc,
    archive_of,
    go_time,
    imported,
    job,
    next_version,
    node,
)

DEPLOYMENT, POLICY, TOKEN, SCHEDULER, VARIABLE, ROLE, ROOT_KEY, VOLUME = 10, 11, 12, 13, 22, 25, 30, 31
AUTH_METHOD, BINDING_RULE = 26, 27
READ = {"Name": "read", "Rules": 'namespace "*" { policy = "read" }'}
KEY, WRAPPER, NONCE = b"k" * 32, b"w" * 32, b"n" * 12


def token(secret=SECRET, **fields):
    return {"AccessorID": str(uuid.uuid4()), "SecretID": secret, "Type": "client", "CreateIndex": 7, **fields}


def root_key(wrapper=WRAPPER):
    blob = {"Ciphertext": NONCE + AESGCM(WRAPPER).encrypt(NONCE, KEY, None)}
    return {"KeyID": "k1", "WrappedKeys": [{"KeyEncryptionKey": wrapper, "WrappedDataEncryptionKey": blob}]}


def variable(path, **items):
    data = NONCE + AESGCM(KEY).encrypt(NONCE, json.dumps(items).encode(), b"k1")
    return {"Namespace": "team", "Path": path, "KeyID": "k1", "Data": data}


async def status(api, secret, method, path, **options):
    async with api.session.request(
        method, f"{api.url}/v1/{path}", headers={"X-Nomad-Token": secret}, **options
    ) as reply:
        return reply.status


async def test_nomads_tokens_and_the_operators_own_work_after_a_restore(tmp_path):
    role = {"ID": "r1", "Name": "readers", "Policies": [{"Name": "read"}]}
    tokens = token(Roles=[{"ID": "r1"}]), token("old", Policies=["read"], ExpirationTime=go_time(1000))
    data = archive_of(
        (POLICY, READ),
        (ROLE, role),
        (TOKEN, *tokens),
        (VARIABLE, variable("a", k="v")),
        (ROOT_KEY, root_key()),
    )
    async with running_api(tmp_path, access=AccessSettings(acl=True)) as api:
        own = (await api.put("acl/bootstrap", {}))["SecretID"]

        assert await status(api, own, "PUT", "operator/snapshot", data=data) == 200

        assert [await status(api, each, "GET", "jobs") for each in (own, SECRET, "old", "")] == [
            200,
            200,
            403,
            403,
        ]
        assert await status(api, SECRET, "GET", "acl/tokens") == 403
        assert await status(api, "", "PUT", "acl/bootstrap") == 400
        state = api.server.state
        assert all(each.sealed and not each.secret_id for each in state.tokens.values())
        stored = state.variables["team", "a"]
        assert not stored.items and api.server.opened(stored).items == {"k": "v"}


async def test_what_acls_guarded_is_not_restored_into_a_cluster_without_them(api):
    data = archive_of(
        (JOB, job()), (TOKEN, token()), (VARIABLE, variable("a", k="v")), (ROOT_KEY, root_key())
    )

    assert await status(api, "", "PUT", "operator/snapshot", data=data) == 400
    assert await api.ids("jobs") == []
    assert await status(api, "", "PUT", "operator/snapshot?without_secrets=true", data=data) == 200
    assert await api.ids("jobs") == ["web"] and not api.server.state.variables


def test_a_deny_that_cannot_be_read_takes_the_rights_beside_it_away():
    odd = {"Name": "odd", "Rules": 'namespace "prod" { policy = "deny" }\nfuture { a = 1 }'}
    both, one = token(Policies=["read", "odd"]), token("other", Policies=["read"])

    state, report = imported((POLICY, READ, odd), (TOKEN, both, one))

    assert [state.tokens[each["AccessorID"]].policies for each in (both, one)] == [(), ("read",)]
    assert 'policy "odd" is left out' in report[0] and both["AccessorID"] in report[1]


def test_nor_does_a_role_or_a_login_give_what_that_deny_withheld():
    odd = {"Name": "odd", "Rules": 'namespace "prod" { policy = "deny" }\nfuture { a = 1 }'}
    role = {"ID": "r", "Name": "both", "Policies": [{"Name": "read"}, {"Name": "odd"}]}
    member = token(Policies=["read"], Roles=[{"ID": "r"}])
    bound = [
        ("a", "policy", "read"),
        ("a", "role", "both"),
        ("b", "role", "${value.x}"),
        ("c", "policy", "read"),
    ]
    rules = [{"ID": m + kind, "AuthMethod": m, "BindType": kind, "BindName": name} for m, kind, name in bound]

    state, report = imported((POLICY, READ, odd), (ROLE, role), (TOKEN, member), (BINDING_RULE, *rules))

    assert state.roles["r"].policies == state.policy_names_of(state.tokens[member["AccessorID"]]) == ()
    assert list(state.binding_rules) == ["cpolicy"] and state.feature_level == 2
    assert sum("has lost its binding rules" in line for line in report) == 2


def test_a_selector_that_cannot_be_read_takes_all_of_its_methods_rules_away():
    many = " or ".join(['value.team matches "a"'] * 17)  # which Nomad takes
    rules = [
        {"ID": str(at), "AuthMethod": method, "BindType": "policy", "BindName": "read", "Selector": selector}
        for at, (method, selector) in enumerate([("a", ""), ("a", many), ("b", "dev in list.groups")])
    ]

    state, report = imported((POLICY, READ), (BINDING_RULE, *rules))

    assert list(state.binding_rules) == ["2"]
    assert any("has lost its binding rules" in line and "16 regular expressions" in line for line in report)


# Nomad passes over the unknown argument.
NARROW = {"Name": "narrow", "Rules": 'namespace "prod" {\npolicy = "read"\nnote = "x"\n}'}
GLOBS = [
    'namespace "*" { policy = "write" }',
    'namespace "prod" {\nvariables {\npath "a/*" { capabilities = ["read"] }\n}\n}',
    'node_pool "p*" { policy = "write" }',
    'host_volume "*" { policy = "write" }',
]
EXACT = 'namespace "dev" { policy = "write" }\nnode { policy = "read" }'


@pytest.mark.parametrize("rules", [*GLOBS, EXACT])
def test_a_glob_does_not_reach_what_a_policy_that_is_left_out_hid_from_it(rules):
    of_jobs = {"JobACL": {"Namespace": "default"}}
    both = token(Policies=["other", "narrow"])
    role = {"ID": "r", "Name": "both", "Policies": [{"Name": "other"}, {"Name": "narrow"}]}
    bindings = [
        {"ID": name, "AuthMethod": "m", "BindType": "policy", "BindName": name} for name in both["Policies"]
    ]

    state, _ = imported(
        (POLICY, {"Name": "other", "Rules": rules, **of_jobs}, NARROW | of_jobs),
        (ROLE, role),
        (TOKEN, both),
        (BINDING_RULE, *bindings),
    )

    held = state.tokens[both["AccessorID"]].policies, state.roles["r"].policies
    kept = [*held, state.policies["other"].job_acl, list(state.binding_rules)]
    assert list(map(bool, kept)) == [rules == EXACT] * 4


@pytest.mark.parametrize(
    ("name", "is_kept"), [("a-${ value.team }", True), ('${"no"}', False), ("${lower(value.team)}", False)]
)
def test_a_methods_rules_come_only_if_a_login_can_fill_in_each(name, is_kept):
    rules = [{"ID": n, "AuthMethod": "m", "BindType": "policy", "BindName": n} for n in ("read", name)]

    state, report = imported((POLICY, READ), (BINDING_RULE, *rules))

    assert (len(state.binding_rules), len(report)) == ((2, 0) if is_kept else (0, 1))


def test_a_policy_that_no_longer_allows_a_snapshot_is_named():
    plain = {"Name": "plain", "Rules": 'operator { policy = "write" }'}
    full = {"Name": "full", "Rules": 'operator {\npolicy = "write"\ncapabilities = ["snapshot-save"]\n}'}

    _, [line] = imported((POLICY, plain, full))

    assert '"plain"' in line and "snapshot-save" in line


def test_an_auth_method_with_a_client_assertion_is_left_out():
    config = {"OIDCClientAssertion": {"KeySource": "private_key", "PrivateKey": {"PemKey": SECRET}}}

    state, [line] = imported(
        (AUTH_METHOD, {"Name": "m", "Type": "OIDC", "MaxTokenTTL": 10**12, "Config": config})
    )

    assert not state.auth_methods and 'auth method "m" is left out' in line and SECRET not in line


def test_a_tasks_policy_is_not_widened_to_its_group():
    to = {"Namespace": "default", "JobID": "web", "Group": "g"}

    state, report = imported(
        (POLICY, READ | {"JobACL": to | {"Task": "t"}}, READ | {"Name": "group", "JobACL": to})
    )

    assert state.policies["read"].job_acl == JobAcl("default", "web", "g", "t")
    assert state.policies["group"].job_acl == JobAcl("default", "web", "g")
    assert not report and state.feature_level == 2  # an older server would drop the task


@pytest.mark.parametrize(
    "keys", [(), (root_key(None),), (root_key(b"x" * 32),)], ids=["none", "kms", "wrong"]
)
def test_variables_that_do_not_open_are_named(keys):
    state, [line] = imported((VARIABLE, variable("a", k=SECRET), variable("b/c", k="v")), (ROOT_KEY, *keys))

    assert not state.variables
    assert '"a", "b/c"' in line and "corral var import" in line


def test_a_locked_variable_comes_without_its_lock():
    state, [line] = imported(
        (VARIABLE, variable("a", k="v") | {"Lock": {"ID": SECRET}}), (ROOT_KEY, root_key())
    )

    assert state.variables["team", "a"].items == {"k": "v"} and not state.locks
    assert "is not locked here" in line


def test_the_schedulers_settings_come_but_not_a_freeze():
    state, _ = imported((SCHEDULER, {"SchedulerAlgorithm": "spread", "RejectJobRegistration": True}))

    config = state.scheduler_config
    assert (config.scheduler_algorithm, config.reject_job_registration) == ("spread", False)


def test_a_sticky_volume_stays_claimed_where_its_data_is():
    host = node(HostVolumes={"data": {"Name": "data", "Path": "/srv/data", "ID": "v1"}})
    db = job(group={"Volumes": {"d": {"Name": "d", "Type": "host", "Source": "data", "Sticky": True}}})
    volume = {"ID": "v1", "Namespace": "default", "Name": "data", "NodeID": host["ID"], "State": "ready"}

    state, report = imported(
        (NODE, host), (JOB, db), (ALLOC, alloc(db, host)), (VOLUME, volume | {"HostPath": "/srv/data"})
    )

    [claim] = state.volume_claims.values()
    assert (claim.volume_id, claim.node_id, claim.index) == ("v1", host["ID"], 0)
    assert state.nodes[host["ID"]].host_volumes["data"].namespace == "default"
    assert any('"/srv/data"' in line for line in report)


async def waiting_deployment(api):
    """Restores two allocations and a canary, and has them move to a node of corral's, which it returns."""
    update = {"Update": {"Canary": 1, "MaxParallel": 2, "AutoRevert": True}}
    host, old = node(), job(count=2, group=update, Stable=True)
    new = next_version(job(count=2, group=update, task={"Env": {"A": "b"}}))
    canary = alloc(new, host, DeploymentID="d1", DeploymentStatus={"Canary": True, "Healthy": True})
    progress = {
        "DesiredCanaries": 1,
        "DesiredTotal": 2,
        "HealthyAllocs": 1,
        "AutoRevert": True,
        "PlacedCanaries": [canary["ID"]],
        "ProgressDeadline": 600 * 10**9,
        "RequireProgressBy": go_time(1000),
    }
    of_job = {"Namespace": "default", "JobID": "web", "JobVersion": 1, "JobCreateIndex": 10}
    deployment = {"ID": "d1", "Status": "running", "TaskGroups": {"g": progress}, **of_job}
    allocs = alloc(old, host), alloc(old, host, 1), canary
    data = archive_of(
        (NODE, host), (JOB, new), (VERSION, old, new), (ALLOC, *allocs), (DEPLOYMENT, deployment)
    )
    assert await status(api, "", "PUT", "operator/snapshot", data=data) == 200
    assert live(await api.get("allocations")) == [(0, False), (0, False), (1, True)]

    here = await api.add_node()
    await api.server.write(SetNodeStatus(host["ID"], "down"))
    await api.until(f"node/{here['ID']}/allocations", lambda moved: len(moved) == 3)
    assert live(await api.get("allocations")) == [(0, False), (0, False), (1, True)]
    assert (await api.get("deployment/d1"))["Status"] == "running"
    return here


def live(allocs):
    running = (each for each in allocs if each["DesiredStatus"] == "run")
    return sorted((a["JobVersion"], bool((a["DeploymentStatus"] or {}).get("Canary"))) for a in running)


async def test_a_waiting_deployment_waits_on_and_can_be_promoted(api):
    here = await waiting_deployment(api)
    [canary] = (a for a in await api.get("allocations") if (a["NodeID"], a["JobVersion"]) == (here["ID"], 1))
    await api.report(here, canary["ID"], "running", DeploymentStatus={"Healthy": True})

    await api.put("deployment/promote/d1", {"DeploymentID": "d1", "All": True})

    await api.until("allocations", lambda allocs: live(allocs) == [(1, False), (1, False)])


async def test_a_waiting_deployment_can_be_failed_and_reverts(api):
    await waiting_deployment(api)

    answer = await api.put("deployment/fail/d1", {"DeploymentID": "d1"})

    assert answer["RevertedJobVersion"] == 0
    await api.until("allocations", lambda allocs: live(allocs) == [(2, False), (2, False)])


@pytest.mark.parametrize(("task", "level"), [({}, 1), ({"Vault": {"Role": "r"}}, 2)])
def test_an_archive_has_the_level_that_any_version_of_its_jobs_needs(task, level):
    old = job(task=task)
    new = next_version(old, TaskGroups=job()["TaskGroups"])

    assert imported((JOB, new), (VERSION, old))[0].feature_level == level
