"""The headers by which servers and nodes know each other's callers."""

import hmac
from collections.abc import Mapping

# In a request, the cluster that its sender belongs to. The answer then has the server's own.
CLUSTER_HEADER = "X-Corral-Cluster-ID"

NO_CLUSTER = "none"

TOKEN_HEADER = "X-Nomad-Token"
JOIN_KEY_HEADER = "X-Corral-Join-Key"

# With it, a request is authorized and not carried out. That is how an agent checks its own callers.
REHEARSAL_HEADER = "X-Corral-Rehearsal"
REPEATED_REHEARSAL = "again"  # its value after the first, while one request lasts
# In the answer, the server's feature level. An older server lets anyone through to a route that it lacks.
LEVEL_HEADER = "X-Corral-Level"
# On a request from a task's socket, which needs a good token even where there are no ACLs.
TASK_API_HEADER = "X-Corral-Task-API"
# On a request that a node passes on, the address that it came from. Nothing proves it.
FORWARDED_HEADER = "X-Forwarded-For"
# The login name of whoever runs the client. It is recorded where there is no token, and allows nothing.
USER_HEADER = "X-Corral-User"


def secret_in(headers: Mapping[str, str]) -> str:
    scheme, _, bearer = headers.get("Authorization", "").partition(" ")
    return (headers.get(TOKEN_HEADER) or (bearer if scheme.lower() == "bearer" else "")).strip()


def is_same_secret(offered: str, known: str) -> bool:
    # Neither a header nor the environment need be UTF-8.
    return hmac.compare_digest(*(each.encode(errors="surrogateescape") for each in (offered, known)))
