"""What a check has found."""

from typing import Literal, NamedTuple

Status = Literal["ok", "skipped", "warning", "failed"]


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    remedy: str = ""
