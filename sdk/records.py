"""What the client returns: the API's JSON as it came, with types for the keys that most programs need."""

from typing import Any, NotRequired, TypedDict


class _Stored(TypedDict):
    CreateIndex: int
    ModifyIndex: int


class Receipt(TypedDict):
    EvalID: str  # "" if there is nothing to schedule
    JobModifyIndex: NotRequired[int]
    Warnings: NotRequired[str]


class Dispatched(Receipt):
    DispatchedJobID: str


class _AnyJob(_Stored):
    ID: str
    Name: str
    Namespace: str
    ParentID: str
    Type: str
    Priority: int
    Datacenters: list[str]
    NodePool: str
    Stop: bool
    Status: str
    StatusDescription: str
    Outcome: str
    SubmitTime: int
    JobModifyIndex: int


class JobStub(_AnyJob):
    Condition: str
    JobSummary: dict[str, Any]


class Job(_AnyJob):
    Version: int
    Stable: bool
    TaskGroups: list[dict[str, Any]]


class Plan(TypedDict):
    Diff: dict[str, Any]
    Annotations: dict[str, Any]
    FailedTGAllocs: dict[str, Any] | None
    JobModifyIndex: int
    NextPeriodicLaunch: str | None
    Warnings: str


class Explanation(TypedDict):
    JobID: str
    Reason: str
    Groups: dict[str, dict[str, Any]]


class TaskState(TypedDict):
    State: str
    Failed: bool
    Restarts: int
    Events: list[dict[str, Any]]


class _AnyAllocation(_Stored):
    ID: str
    Name: str
    Namespace: str
    JobID: str
    TaskGroup: str
    NodeID: str
    NodeName: str
    EvalID: str
    DesiredStatus: str
    ClientStatus: str
    Condition: str
    TaskStates: NotRequired[dict[str, TaskState] | None]
    CreateTime: int
    ModifyTime: int


class AllocationStub(_AnyAllocation):
    JobVersion: int


class Allocation(_AnyAllocation):
    Job: dict[str, Any]
    AllocatedResources: dict[str, Any]


class Action(TypedDict):
    Name: str
    Command: str
    Args: list[str]
    TaskGroupName: str
    TaskName: str


class CheckResult(TypedDict):
    Service: str
    Check: str
    Status: str
    Output: str
    Timestamp: int


class File(TypedDict):
    Name: str
    IsDir: bool
    Size: int
    FileMode: str
    ModTime: str


class NodeStub(_Stored):
    ID: str
    Name: str
    Datacenter: str
    NodePool: str
    NodeClass: str
    Status: str
    SchedulingEligibility: str
    Drain: bool
    LastDrain: dict[str, Any] | None


class Node(NodeStub):
    HTTPAddr: str
    Attributes: dict[str, str]
    Meta: dict[str, str]
    Drivers: dict[str, dict[str, Any]]
    NodeResources: dict[str, Any]
    ReservedResources: dict[str, Any]


class Evaluation(_Stored):
    ID: str
    Namespace: str
    JobID: str
    TriggeredBy: str
    Status: str
    FailedTGAllocs: NotRequired[dict[str, Any] | None]


class Deployment(_Stored):
    ID: str
    Namespace: str
    JobID: str
    JobVersion: int
    JobModifyIndex: int
    Status: str
    StatusDescription: str
    TaskGroups: dict[str, dict[str, Any]]


class VariableStub(_Stored):
    Namespace: str
    Path: str
    ModifyTime: int


class Variable(VariableStub):
    Items: dict[str, str]


class PolicyStub(_Stored):
    Name: str
    Description: str


class Policy(PolicyStub):
    Rules: str


class Link(TypedDict):
    Name: str


class Role(_Stored):
    ID: str
    Name: str
    Description: str
    Policies: list[Link]


class AuthMethodStub(_Stored):
    Name: str
    Type: str
    Default: bool


class AuthMethod(AuthMethodStub):
    MaxTokenTTL: str
    Config: dict[str, Any]


class BindingRuleStub(_Stored):
    ID: str
    AuthMethod: str
    Description: str


class BindingRule(BindingRuleStub):
    Selector: str
    BindType: str
    BindName: str


class TokenStub(_Stored):
    AccessorID: str
    Name: str
    Type: str
    Policies: list[str] | None
    Roles: list[Link] | None
    ExpirationTime: str | None


class Token(TokenStub):
    SecretID: str


class Event(TypedDict):
    Index: int
    Topic: str
    Type: str
    Key: str
    Namespace: str
    Payload: dict[str, Any]


class VolumeStub(_Stored):
    ID: str
    Name: str
    Namespace: str
    NodeID: str
    NodePool: str
    State: str


class Volume(VolumeStub):
    HostPath: str
    Allocations: list[AllocationStub] | None
