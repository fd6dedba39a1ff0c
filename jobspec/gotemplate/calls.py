"""Finds the functions that a group's templates call. It is far cheaper than parsing, and refuses nothing."""

import re
from collections.abc import Collection
from functools import lru_cache

from corral.fsm.records.job import TaskGroup
from corral.jobspec.gotemplate.functions import FUNCTIONS

# Each may be unclosed, so that no text is read twice.
_STRING_OR_COMMENT = r"""(?:"(?:[^"\\\n]|\\.)*+"?|`[^`]*+`?|'\\?.'|/\*.*?(?:\*/|\Z))"""
_WORD = re.compile(rf"{_STRING_OR_COMMENT}|[$.]\w*|(\w+)", re.DOTALL)


def calls_any(group: TaskGroup, functions: Collection[str]) -> bool:
    """Whether an inline template of the group calls one of these. A `source` file is read only on a node."""
    for task in group.tasks:
        for each in task.templates:
            called = _called(each.embedded_tmpl, each.left_delim or "{{", each.right_delim or "}}")
            if not called.isdisjoint(functions):
                return True
    return False


@lru_cache(256)  # the scheduler asks at each evaluation
def _called(text: str, left: str, right: str) -> frozenset[str]:
    action = rf"{re.escape(left)}((?:(?!{re.escape(right)})(?:{_STRING_OR_COMMENT}|.))*+)"
    return frozenset(FUNCTIONS.keys() & _WORD.findall(" ".join(re.findall(action, text, re.DOTALL))))
