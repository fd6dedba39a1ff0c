"""Durations in request bodies, which Nomad's clients send as text or as nanoseconds."""

from corral.config.go_syntax import parse_duration_ns
from corral.jobspec.findings import invalid

_MAX_CHARS = 64


def duration_ns(field: str, given: int | str) -> int:
    """Reads a field's duration, which is 0 if it is empty. Raises Refused."""
    nanoseconds = given if isinstance(given, int) else parse_duration_ns(given[:_MAX_CHARS] or "0s")
    if nanoseconds is None or not 0 <= nanoseconds < 2**62 or len(str(given)) > _MAX_CHARS:
        raise invalid(f'{field}: must be a duration such as "90s", positive and less than 146 years')
    return nanoseconds
