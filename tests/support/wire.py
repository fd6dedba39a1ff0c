"""Jobs and nodes as JSON, for tests that speak HTTP to real servers."""

import uuid


def node_json(name, *, cpu=64_000, memory_mb=262_144, **fields):
    """Registered but not run, and with only the legacy CPU fingerprint."""
    resources = {
        "Cpu": {"CpuShares": cpu, "TotalCpuCores": 8},
        "Memory": {"MemoryMB": memory_mb},
        "Disk": {"DiskMB": 10**8},
    }
    return {
        "ID": str(uuid.uuid4()),
        "SecretID": str(uuid.uuid4()),
        "Name": name,
        "Datacenter": "dc1",
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}},
        "NodeResources": resources,
        **fields,
    }


def job_json(name, *, count=1, resources=None, **fields):
    task = {
        "Name": "t",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/true"},
        "Resources": resources or {"CPU": 10, "MemoryMB": 10},
    }
    return {
        "ID": name,
        "Type": "batch",
        "TaskGroups": [{"Name": "g", "Count": count, "Tasks": [task]}],
        **fields,
    }
