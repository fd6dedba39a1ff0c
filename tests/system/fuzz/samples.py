"""A valid request for each write route, in the state that `stage.py` sets. `@name` stands for an id there."""

from typing import NamedTuple

from corral.api.routes.volumes import _CreateRequest
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node_pool import NodePool
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.jobspec.submission import RegisterRequest
from corral.server.node_requests import AllocUpdates, RegisterNodeBody
from support.api import job_json, node_json
from support.provider import Issuer

NODE_ID, OTHER_ID, SECRET = (f"{digit * 8}-0000-4000-8000-{'0' * 12}" for digit in "123")
HOUR = 3600 * 10**9

_ISSUER = Issuer()
AUTH_METHOD = _ISSUER.method(ClaimMappings={"sub": "user"}, ClockSkewLeeway="5s")
ROLE = {"Name": "old", "Description": "d", "Policies": [{"Name": "ops"}]}
BINDING_RULE = {"AuthMethod": "ci", "BindType": "role", "BindName": "old", "Selector": "value.user == ada"}
_OIDC = {
    "AuthMethodName": "ci",
    "RedirectURI": "nowhere",
    "ClientNonce": "n",
}  # the method is of another type


class Sample(NamedTuple):
    id: str = ""
    bodies: tuple = (None,)
    record: type | None = None  # any of whose fields may be added
    query: dict = {}
    examples: int = 6


def node(node_id):
    cores = [{"ID": core, "NodeID": core // 2, "BaseSpeed": 2000} for core in range(4)]
    topology = {"Nodes": [0, 1], "Distances": [[10, 20], [20, 10]], "Cores": cores}
    gpu = {"Vendor": "v", "Type": "gpu", "Name": "m", "Instances": [{"ID": "0", "Healthy": True}]}
    return node_json(
        ID=node_id,
        SecretID=SECRET,
        HTTPAddr="agent.invalid:1",
        Meta={"rack": "1.2"},
        Attributes={"plugins.host_volume.mkdir.version": "1"},
        HostVolumes={"data": {"Path": "/srv/data"}},
        resources={"Processors": {"Topology": topology}, "Devices": [gpu]},
        ReservedResources={"Networks": {"ReservedHostPorts": "22"}},
    )


def service(job_id, **fields):
    rule = {"LTarget": "${meta.rack}", "Operand": "regexp", "RTarget": ".*"}
    group = {
        "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
        "Services": [{"Name": "web", "Provider": "nomad", "PortLabel": "http"}],
        "ReschedulePolicy": {"Unlimited": True, "Delay": HOUR, "MaxDelay": HOUR},
    }
    return job_json(
        job_id,
        count=2,
        group=group,
        Update={"MaxParallel": 1, "Canary": 1},
        Constraints=[rule],
        Affinities=[rule | {"Operand": "version", "RTarget": ">= 1", "Weight": 1}],
        Spreads=[{"Attribute": "${meta.rack}", "SpreadTarget": [{"Value": "1.2", "Percent": 50}]}],
        **fields,
    )


def volume(name):
    rule = {"LTarget": "${meta.rack}", "Operand": "=", "RTarget": "1.2"}
    wanted = {"RequestedCapabilities": [{"AccessMode": "single-node-writer"}], "Parameters": {"mode": "0750"}}
    return {"Name": name, "PluginID": "mkdir", "Constraints": [rule], **wanted}


def stateful(job_id):
    group = {
        "Volumes": {"v": {"Type": "host", "Source": "data", "Sticky": True}},
        "Disconnect": {"LostAfter": HOUR, "Reconcile": "keep_original"},
        "EphemeralDisk": {"Sticky": True},
    }
    return job_json(job_id, group=group)


def periodic(job_id):
    return job_json(job_id, Type="batch", Periodic={"Enabled": True, "Spec": "0 0 1 1 *", "TimeZone": "UTC"})


def parameterized(job_id):
    return job_json(job_id, Type="batch", ParameterizedJob={"Payload": "optional", "MetaOptional": ["k"]})


_PINNED = {
    "Resources": {"Cores": 1, "NUMA": {"Affinity": "require"}, "Devices": [{"Name": "gpu", "Count": 1}]}
}
_CONTAINER = {
    "Driver": "docker",
    "Config": {"image": "a:1", "args": ["b"], "volumes": ["local:/c:ro"], "ulimit": {"nofile": "1:2"}},
}
_FILES = {
    "Templates": [{"DestPath": "local/a", "EmbeddedTmpl": '{{ env "A" }}', "Perms": "0644"}],
    "Artifacts": [{"GetterSource": "https://files.invalid/a.zip", "GetterOptions": {"archive": "zip"}}],
}
_REGISTERED = {"Name": "found", "NodeID": NODE_ID, "HostPath": "/srv/found"}
_MADE = {"SecretID": SECRET, "Namespace": "default", "ID": "@volume", "ModifyIndex": 1, "HostPath": "/a"}
_SCALING = {"Scaling": {"Min": 1, "Max": 3, "Policy": {"a": 1}}}
_GANG = {"Gang": True, "Deadline": HOUR, "SuccessPolicy": {"Groups": ["g"]}}
_JOBS = (
    service("web"),
    job_json("web", Type="service"),
    service("new"),
    periodic("new"),
    stateful("new"),
    parameterized("new"),
    job_json("new", Type="system"),
    job_json("new", Type="batch", count=2, group={"Parallelism": 1, "BackoffLimit": 1}),
    job_json("new", Type="batch", count=2, **_GANG),
    job_json("new", task=_CONTAINER),
    job_json("new", task=_FILES, group=_SCALING),
    job_json("new", Type="batch", task=_PINNED),
)
_ANY_JOB = Sample("", tuple({"Job": job} for job in _JOBS), RegisterRequest, examples=60)
_WEB = Sample("web", _ANY_JOB.bodies[:2], RegisterRequest, examples=20)
_EVENT = {"Type": "Started", "Time": 1, "DisplayMessage": "m"}
_STATE = {"State": "running", "StartedAt": "2030-01-01T00:00:00Z", "FinishedAt": None, "Events": [_EVENT]}
_REPORT = {"ID": "@alloc", "TaskStates": {"t": _STATE}, "DeploymentStatus": {"Healthy": True}}
_REPORTS = tuple(
    {"SecretID": SECRET, "Allocs": [_REPORT | {"ClientStatus": status}]} for status in ("running", "failed")
)
_SCALE = {"Target": {"Group": "g"}, "Count": 3, "Message": "m", "Meta": {"a": 1}, "JobModifyIndex": 0}
_DISPATCH = {"Meta": {"k": "v"}, "Payload": "aGk=", "IdPrefixTemplate": "p", "Priority": 1}
_HEALTH = {"HealthyAllocationIDs": ["@canary"], "UnhealthyAllocationIDs": []}
_DRAIN = {
    "DrainSpec": {"Deadline": HOUR, "IgnoreSystemJobs": False},
    "MarkEligible": False,
    "Meta": {"a": "b"},
}
_TOKEN = {"Name": "n", "Type": "client", "Policies": ["ops"], "Global": False}
_LIFETIMES = {"ExpirationTTL": "1h"}, {"ExpirationTTL": HOUR}, {"ExpirationTime": "2200-01-01T00:00:00Z"}
_RULES = (
    'namespace "a*" {\n policy = "read"\n variables {\n path "*" { capabilities = ["list"] }\n }\n}',
    '{"namespace": {"a": {"capabilities": ["read-job"]}}, "node": {"policy": "read"}}',
)
_POLICY = {"Description": "d", "JobACL": {"Namespace": "default", "JobID": "web", "Group": "g"}}

SAMPLES = {
    "PUT jobs": _ANY_JOB,
    "PUT validate/job": _ANY_JOB._replace(examples=10),
    "PUT jobs/parse": Sample(
        "", ({"JobHCL": '{"ID": "a"}', "Variables": "", "Canonicalize": True},), examples=2
    ),
    "PUT job/{id...}": _WEB,
    "PUT job/{id...}/plan": _WEB._replace(bodies=tuple(each | {"Diff": True} for each in _WEB.bodies)),
    "DELETE job/{id...}": Sample("web", query={"purge": "true", "eval_priority": "1"}),
    "PUT job/{id...}/scale": Sample("plain", (_SCALE,)),
    "PUT job/{id...}/revert": Sample("web", ({"JobVersion": 0, "EnforcePriorVersion": 1},)),
    "PUT job/{id...}/stable": Sample("web", ({"JobVersion": 0, "Stable": True},)),
    "PUT job/{id...}/tag": Sample("web/versions/new", ({"Version": 1, "Description": "d"},)),
    "DELETE job/{id...}/tag": Sample("web/versions/old"),
    "PUT job/{id...}/retry": Sample("failed", ({"Failed": True},)),
    "PUT job/{id...}/evaluate": Sample("web", ({"EvalOptions": {"ForceReschedule": True}},)),
    "PUT job/{id...}/dispatch": Sample("parameterized", (_DISPATCH,), query={"idempotency_token": "t"}),
    "PUT job/{id...}/force": Sample("periodic/periodic"),
    "PUT deployment/promote/{id}": Sample("@deployment", ({"All": True}, {"Groups": ["g"]})),
    "PUT deployment/pause/{id}": Sample("@deployment", ({"Pause": True},)),
    "PUT deployment/fail/{id}": Sample("@deployment"),
    "PUT deployment/allocation-health/{id}": Sample("@deployment", (_HEALTH,)),
    "PUT allocation/{id}/stop": Sample("@alloc"),
    "PUT nodes": Sample(
        "", ({"Node": node(NODE_ID)}, {"Node": node(OTHER_ID)}), RegisterNodeBody, examples=30
    ),
    "PUT node/{id}/heartbeat": Sample(NODE_ID, ({"SecretID": SECRET},)),
    "PUT node/{id}/allocations": Sample(NODE_ID, _REPORTS, AllocUpdates, examples=20),
    "PUT node/{id}/eligibility": Sample(NODE_ID, ({"Eligibility": "ineligible", "NodeID": NODE_ID},)),
    "PUT node/{id}/drain": Sample(NODE_ID, (_DRAIN,)),
    "PUT node/{id}/purge": Sample(NODE_ID),
    "PUT node/{id}/evaluate": Sample(NODE_ID),
    "PUT node/pools": Sample("", ({"Name": "new"},), NodePool),
    "PUT node/pool/{id}": Sample("spare", ({"Description": "d"},), NodePool),
    "DELETE node/pool/{id}": Sample("spare"),
    "PUT namespace": Sample("", ({"Name": "new"},), Namespace),
    "PUT namespace/{id}": Sample("spare", ({"Description": "d"},), Namespace),
    "DELETE namespace/{id}": Sample("spare"),
    "PUT var/{id...}": Sample("a/new", ({"Items": {"k": "v"}, "Namespace": "spare"},), query={"cas": "0"}),
    "DELETE var/{id...}": Sample("a/old"),
    "PUT volume/host/create": Sample("", ({"Volume": volume("new")},), _CreateRequest, examples=12),
    "PUT volume/host/register": Sample("", ({"Volume": _REGISTERED},), _CreateRequest, examples=4),
    "PUT agent/join": Sample("", query={"address": "a"}),
    "DELETE volume/host/{id}": Sample("@volume"),
    "DELETE volume/host/{id}/delete": Sample("@volume", query={"force": "true"}),
    "DELETE volumes/claim/{id}": Sample("@claim"),
    "PUT node/{id}/volumes": Sample(NODE_ID, (_MADE,)),
    "PUT search": Sample("", ({"Prefix": "w", "Context": "all"},)),
    "PUT search/fuzzy": Sample("", ({"Text": "we", "Context": "all"},)),
    "PUT acl/token": Sample("", tuple(_TOKEN | each for each in _LIFETIMES)),
    "PUT acl/token/{id}": Sample("@token", (_TOKEN,)),
    "DELETE acl/token/{id}": Sample("@token"),
    "PUT acl/policy/{id}": Sample("ops", tuple(_POLICY | {"Rules": each} for each in _RULES), examples=20),
    "DELETE acl/policy/{id}": Sample("ops"),
    "PUT acl/role": Sample("", (ROLE | {"Name": "new"},)),
    "PUT acl/role/{id}": Sample("@role", (ROLE,)),
    "DELETE acl/role/{id}": Sample("@role"),
    "PUT acl/auth-method": Sample("", (AUTH_METHOD | {"Name": "new"},), examples=12),
    "PUT acl/auth-method/{id}": Sample("ci", (AUTH_METHOD,)),
    "DELETE acl/auth-method/{id}": Sample("ci"),
    "PUT acl/binding-rule": Sample("", (BINDING_RULE,)),
    "PUT acl/binding-rule/{id}": Sample("@rule", (BINDING_RULE,)),
    "DELETE acl/binding-rule/{id}": Sample("@rule"),
    "PUT acl/login": Sample("", ({"AuthMethodName": "ci", "LoginToken": _ISSUER.sign(exp=2**33)},)),
    "PUT acl/token/onetime": Sample(),
    "PUT acl/identity/client-introduction-token": Sample(
        "", ({"NodeName": "n", "NodePool": "gpu", "TTL": "10m"}, {"TTL": 10**9})
    ),
    "PUT operator/raft/peer": Sample(query={"address": "a:1"}),
    "PUT operator/raft/transfer-leadership": Sample(query={"address": "@leader"}),
    "PUT agent/force-leave": Sample(query={"node": "gone"}),
    "PUT operator/scheduler/configuration": Sample("", ({"SchedulerAlgorithm": "spread"},), SchedulerConfig),
    "PUT operator/snapshot": Sample("", ("@archive",)),
    "PUT operator/snapshot/plan": Sample("", ("@archive",)),
    "PUT operator/keyring/rotate": Sample(),
    "PUT system/gc": Sample(),
    "PUT system/reconcile/summaries": Sample(),
    "PUT client/allocation/{id}/restart": Sample("@alloc", ({"TaskName": "t"},)),
    "PUT client/allocation/{id}/signal": Sample("@alloc", ({"Signal": "HUP"},)),
    "PUT client/allocation/{id}/gc": Sample("@alloc"),
    "PUT client/metadata": Sample("", ({"NodeID": NODE_ID, "Meta": {"a": "b"}},)),
    "PUT client/gc": Sample(query={"node_id": NODE_ID}),
}
# Even these samples are refused.
REFUSED = {
    "PUT acl/bootstrap": Sample("", ({"BootstrapSecret": OTHER_ID},)),
    "PUT acl/token/onetime/exchange": Sample("", ({"OneTimeSecretID": OTHER_ID},)),
    "PUT acl/oidc/auth-url": Sample("", (_OIDC,)),
    "PUT acl/oidc/complete-auth": Sample("", (_OIDC | {"State": "s", "Code": "c"},)),
    "DELETE service/{id...}": Sample("web/an-instance"),
    "DELETE operator/raft/peer": Sample(query={"address": "gone:1"}),
    "* var/": Sample(),
}
