"""Applies a filter to rows, and lets other work run meanwhile.

Work is counted in steps of about a microsecond. A short filter can be costly, since each `any` within an
`any` multiplies it.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct

from corral.api.filters.values import attribute_names, compare, descend, entries, unknown_field
from corral.fsm.commands import Refused
from corral.fsm.store.holders import Holder
from corral.jobspec.filters.syntax import Comparison, Expression, Junction, Not, Quantifier, Selector
from corral.jobspec.filters.tokens import bad_filter

STEPS_PER_TURN = 4000
MAX_STEPS_PER_ROW = 100_000
_VIEW_STEPS = 40
_TEST_STEPS = 3

R = TypeVar("R")
_Names = Mapping[str, Any]  # those that `any` and `all` have bound


class TooCostly(Refused):
    """A filter was given up on, so whether it matches is not known."""


class RowFilter(Generic[R]):
    """Filters the rows of one request. A field that the `full` view lacks is looked for in `view`."""

    def __init__(
        self, expression: Expression, view: Callable[[R], Any], full: Callable[[R], Any] | None = None
    ) -> None:
        self._expression = expression
        self._views = (full, view) if full else (view,)
        self._steps_this_turn = 0

    async def matching(self, rows: Iterable[R]) -> AsyncGenerator[R, None]:
        """Yields the rows that pass, which must not change meanwhile.

        Raises Refused if the filter misfits.
        """
        for row in rows:
            evaluator = _RowEvaluator(row, self._views)
            if evaluator.holds(self._expression, {}):
                yield row
            self._steps_this_turn += evaluator.steps
            if self._steps_this_turn >= STEPS_PER_TURN:
                self._steps_this_turn = 0
                await asyncio.sleep(0)


class _RowEvaluator(Generic[R]):
    """Evaluates a filter on one row, and counts the work."""

    def __init__(self, row: R, views: Iterable[Callable[[R], Any]]) -> None:
        self.steps = 0
        self._row = row
        self._unused_views = iter(views)
        self._fields: dict[str, Any] = {}

    def holds(self, expression: Expression, names: _Names) -> bool:
        self._spend(_TEST_STEPS)
        match expression:
            case Comparison(selector):
                value = self._select(selector, names)
                if isinstance(value, str):
                    per_character = expression.pattern.programsize if expression.pattern else 1
                    self._spend(len(value) * per_character // 2000)
                elif isinstance(value, list | tuple) and expression.operator == "contains":
                    self._spend(len(value))
                return compare(value, expression)
            case Not(operand):
                return not self.holds(operand, names)
            case Junction(needs_all, operands):
                return (all if needs_all else any)(self.holds(each, names) for each in operands)
            case Quantifier(needs_all, selector, bound, body):
                value = self._select(selector, names)
                # A lone name stands for a map's key, and for a list's value.
                slots = bound if len(bound) == 2 or isinstance(value, Mapping) else ("_", *bound)
                scopes = (dict(zip(slots, entry, strict=False)) for entry in entries(value, selector))
                return (all if needs_all else any)(self.holds(body, {**names, **each}) for each in scopes)

    def _select(self, selector: Selector, names: _Names) -> Any:
        self._spend(len(selector))
        return descend(names[selector[0]] if selector[0] in names else self._field(selector), selector)

    def _field(self, selector: Selector) -> Any:
        name = selector[0]
        while name not in self._fields and (view := next(self._unused_views, None)):
            self._spend(_VIEW_STEPS)
            self._fields = _fields_of(view(self._row)) | self._fields
        if name in self._fields:
            return self._fields[name]
        # Some views leave out what is empty. Nothing else may come from the record, which can hold secrets.
        stored = {} if isinstance(self._row, Holder) else _fields_of(self._row)  # a sealed one looks empty
        empty = {key: value for key, value in stored.items() if not value}
        if name not in empty:
            raise unknown_field(name, selector, [*self._fields, *empty])
        self._fields[name] = empty[name]
        return empty[name]

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS_PER_ROW:
            why = bad_filter("it takes too much work on one row; nest fewer of any and all, or match less")
            raise TooCostly(why.kind, why.message)


def _fields_of(value: object) -> dict[str, Any]:
    if isinstance(value, Struct):
        return {wire: getattr(value, name) for wire, name in attribute_names(type(value)).items()}
    return value if isinstance(value, dict) else {}
