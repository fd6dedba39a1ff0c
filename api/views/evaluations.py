from datetime import UTC, datetime, timedelta

from corral.api.decoding import Json
from corral.api.views.fields import wire_fields, without_empty
from corral.fsm.records.evaluation import Evaluation

_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


def eval_view(evaluation: Evaluation) -> Json:
    fields = wire_fields(evaluation)
    if wait_until_ns := fields.pop("WaitUntilNs"):
        fields["WaitUntil"] = _UNIX_EPOCH + timedelta(microseconds=wait_until_ns // 1000)
    return without_empty(fields)
