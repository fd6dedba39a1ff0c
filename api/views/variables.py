from corral.api.decoding import Json
from corral.api.views.fields import wire_fields
from corral.fsm.records.variable import Variable


def variable_stub(variable: Variable) -> Json:
    stub = wire_fields(variable)
    del stub["Items"]
    return stub
