"""corral: a Raft-replicated workload scheduler that speaks Nomad's API."""

__version__ = "0.1.0"
