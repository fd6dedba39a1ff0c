"""Each way in which the scenarios end differently on corral, on purpose.

A row gives the words that docs/reference/nomad-compatibility.md has for it, where in the transcripts it
shows, and what Nomad and corral have there.
"""

import re
from typing import NamedTuple

from system.compat.transcript import ABSENT


class Anything:
    def __eq__(self, _):
        return True


class OneOf:
    def __init__(self, *values):
        self._values = values

    def __eq__(self, value):
        return value in self._values


class Difference(NamedTuple):
    words: str
    where: str
    nomad: object = Anything()
    corral: object = Anything()
    fields: tuple = ()  # that the manual must name


def left_out(words, *fields, within=r".*[ .]"):
    return Difference(words, rf"{within}({'|'.join(fields)})", corral=ABSENT, fields=fields)


DIFFERENCES = (
    Difference("A user's mistake", r"mistake, .*: status", 500, OneOf(400, 404, 409)),
    Difference("Scaling while a canary waits", "scaling during a canary: status", 400, 409),
    Difference("Listing a namespace that does not exist", "unknown namespace listed: .*", OneOf(200, [])),
    Difference("A prefix with an odd number of digits", "odd prefix: .*", corral=OneOf(200, [])),
    Difference("An unknown route", "GET nowhere: text", "", "corral has no route /v1/nowhere"),
    Difference(
        "A misspelt key in a driver's `Config`", "misspelt config: (Error|ValidationErrors)", False, True
    ),
    Difference("Registering an unchanged job", "(unchanged|sent back): HasStoredIndex", False, True),
    Difference("Stopping a stopped job", "stopped twice: Version", 2, 1),
    Difference("The `SubmitTime` of an automatic revert", "rolled back: HasOldSubmitTime", True, False),
    Difference("The plan of a job that does not fit", "plan of a blocked job: (Warnings|CreatedEvals)"),
    Difference(
        "A resumed deployment that awaits promotion", "resumed: StatusDescription", "Deployment is running"
    ),
    Difference(
        "A batch job that has ended", "(batch|child) job: StatusDescription|job list: 1.StatusDescription", ""
    ),
    Difference(
        "Why an allocation was stopped",
        r"(one is replaced|stopped|forced|system job( is back)?): \d.DesiredDescription",
    ),
    Difference(
        "The evaluation of a stop", "evaluation of the stop: (DeploymentID|QueuedAllocations)", corral=ABSENT
    ),
    Difference("A change of eligibility", "eligible again: NodeModifyIndex", 0),
    Difference("`NodesInPool`", r".*\.NodesInPool", 2, 3),
    Difference("A node's `Events`", "node: Events"),
    Difference("The built-in node pools", r"pools: [01]\.Description"),
    Difference("A task's `Identity`", r".*\.Tasks\.0\.Identity", corral=None),
    Difference("`LastDrain.AccessorID`", r"node: LastDrain\.AccessorID", "token:acls-disabled", ""),
    Difference(
        "The `Task Setup` event", r".*\.Events\.1\.(Message|Details\.message)", "Building Task Directory"
    ),
    left_out(
        "The answer to a write",
        "KnownLeader",
        "LastContact",
        "NextToken",
        "VolumeEvalID",
        "VolumeEvalIndex",
        within="[^:]*: ",
    ),
    left_out("An evaluation", "PlanAnnotations"),
    left_out("An evaluation that has not been processed", "SnapshotIndex", within="follow-up: "),
    left_out(
        "Placement metrics",
        "AllocationTime",
        "QuotaExhausted",
        "ResourcesExhausted",
        "ScoreMetaData",
        "Scores",
    ),
    left_out(
        "An allocation",
        "MigrateDisablePlacement",
        "NetworkStatus",
        "PreemptedAllocations",
        "SigningKeyID",
        "Paused",
    ),
    left_out(
        "The job within an allocation",
        "ModifyIndex",
        "NomadTokenID",
        "Stable",
        "Status",
        "StatusDescription",
        within=r"allocation: Job\.",
    ),
    left_out(
        "An allocation's old-style resources",
        "Cores",
        "Devices",
        "DiskMB",
        "IOPS",
        "MemoryMaxMB",
        "Networks",
        "NUMA",
        "SecretsMB",
        within=r"allocation: (Resources|SharedResources|TaskResources\.t)\.",
    ),
    left_out(
        "A task event",
        "DiskLimit",
        "DownloadError",
        "DriverError",
        "DriverMessage",
        "FailedSibling",
        "GenericSource",
        "KillError",
        "KillReason",
        "KillTimeout",
        "RestartReason",
        "SetupError",
        "StartDelay",
        "TaskSignal",
        "TaskSignalReason",
        "ValidationError",
        "VaultError",
        within=r".*\.Events\.\d\.",
    ),
    left_out(
        "A node",
        "CSIControllerPlugins",
        "CSINodePlugins",
        "CgroupParent",
        "GCVolumesOnNodeGC",
        "IdentitySigningKeyID",
        "LastAllocUpdateIndex",
        "LastMissedHeartbeatIndex",
        "Links",
        "NodeMaxAllocs",
        within="node: ",
    ),
    left_out("A node pool or a namespace", "Hash", "NodeIdentityTTL", within=r"(pools|namespaces): \d\."),
)


def explanation(mismatch):
    for each in DIFFERENCES:
        if re.fullmatch(each.where, mismatch.where) and (each.nomad, each.corral) == mismatch[1:]:
            return each
    return None
