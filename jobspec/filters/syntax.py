"""The grammar. `not` binds tighter than `and`, and `and` tighter than `or`.

term     = "not" term | "(" filter ")" | ("any" | "all") selector "as" name ["," name] "{" filter "}"
         | selector operator [value] | value ["not"] "in" selector
selector = Name.Name.0["any key"] | "/a/JSON/pointer"
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from corral.config.plain_text import printable
from corral.config.wording import quoted
from corral.fsm.patterns import Patterns
from corral.jobspec.filters.tokens import FilterTokens, bad_filter

MAX_LENGTH = 4096
MAX_NESTING = 32
MAX_PATTERNS = 16

Selector = tuple[str, ...]
Operator = Literal["==", "contains", "matches", "is empty", "is nil"]

# Each spelling, with its operator and whether it is negated.
_OPERATORS: dict[str, tuple[Operator, bool]] = {
    "==": ("==", False),
    "!=": ("==", True),
    "contains": ("contains", False),
    "not contains": ("contains", True),
    "matches": ("matches", False),
    "not matches": ("matches", True),
    "is empty": ("is empty", False),
    "is not empty": ("is empty", True),
    "is nil": ("is nil", False),
    "is not nil": ("is nil", True),
}


@dataclass(frozen=True, slots=True)
class Comparison:
    selector: Selector
    operator: Operator
    text: str = ""
    pattern: Any = None  # `text` compiled, for "matches"


@dataclass(frozen=True, slots=True)
class Not:
    operand: "Expression"


@dataclass(frozen=True, slots=True)
class Junction:
    needs_all: bool
    operands: tuple["Expression", ...]


@dataclass(frozen=True, slots=True)
class Quantifier:
    needs_all: bool
    selector: Selector
    names: tuple[str, ...]  # two are key and value; one is a map's key or a list's value
    body: "Expression"


Expression = Comparison | Not | Junction | Quantifier


def parse(source: str) -> Expression:
    """Parses a filter. Raises Refused."""
    if len(source) > MAX_LENGTH:
        raise bad_filter(f"it is longer than {MAX_LENGTH} characters")
    tokens = FilterTokens(source)
    expression = _FilterParser(tokens).either(0)
    if tokens.peek().kind != "end":
        raise tokens.unexpected('"and", "or" or the end')
    return expression


class _FilterParser:
    def __init__(self, tokens: FilterTokens) -> None:
        self._tokens = tokens
        self._patterns = 0
        self._compiler = Patterns()

    def either(self, depth: int) -> Expression:
        return self._joined("or", lambda: self._joined("and", lambda: self._term(depth)))

    def _joined(self, word: str, operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while self._tokens.skip(word):
            operands.append(operand())
        return Junction(word == "and", tuple(operands)) if len(operands) > 1 else operands[0]

    def _term(self, depth: int) -> Expression:
        tokens = self._tokens
        if depth > MAX_NESTING:
            raise bad_filter(f"it is nested more than {MAX_NESTING} levels deep")
        if tokens.sees("in", ahead=1) or tokens.sees("not in", ahead=1):
            return self._membership()
        if tokens.skip("not"):
            return Not(self._term(depth + 1))
        if tokens.skip("("):
            inner = self.either(depth + 1)
            tokens.expect(")")
            return inner
        if (needs_all := tokens.skip("all")) or tokens.skip("any"):
            return self._quantifier(needs_all, depth)
        return self._comparison()

    def _membership(self) -> Expression:
        text, negated = self._tokens.take("a value").text, self._tokens.skip("not")
        self._tokens.expect("in")
        comparison = Comparison(self._selector(), "contains", text)
        return Not(comparison) if negated else comparison

    def _quantifier(self, needs_all: bool, depth: int) -> Quantifier:
        tokens, selector = self._tokens, self._selector()
        tokens.expect("as")
        names = [tokens.take("a name").text]
        if tokens.skip(","):
            names.append(tokens.take("a name").text)
        tokens.expect("{")
        body = self.either(depth + 1)
        tokens.expect("}")
        return Quantifier(needs_all, selector, tuple(names), body)

    def _comparison(self) -> Expression:
        selector = self._selector()
        if (spelling := next(filter(self._tokens.skip, _OPERATORS), None)) is None:
            raise self._tokens.unexpected(f"an operator ({', '.join(_OPERATORS)})")
        operator, negated = _OPERATORS[spelling]
        text = "" if operator.startswith("is ") else self._tokens.take("a value").text
        pattern = self._regex(text) if operator == "matches" else None
        comparison = Comparison(selector, operator, text, pattern)
        return Not(comparison) if negated else comparison

    def _selector(self) -> Selector:
        tokens = self._tokens
        if tokens.peek().kind == "string":
            if not tokens.peek().text.startswith("/"):
                raise tokens.unexpected("a field, without quotes,")
            steps = tokens.take("a field").text.split("/")[1:]
            return tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)
        steps = self._dotted()
        while tokens.skip("["):
            steps.append(tokens.take("a key").text)
            tokens.expect("]")
            if tokens.peek().kind == "word" and tokens.peek().text.startswith("."):
                steps += self._dotted(start=1)
        return tuple(steps)

    def _dotted(self, start: int = 0) -> list[str]:
        if not all(steps := self._tokens.peek().text[start:].split(".")):
            raise self._tokens.unexpected("a field")
        self._tokens.take("a field")
        return steps

    def _regex(self, text: str) -> Any:
        self._patterns += 1
        if self._patterns > MAX_PATTERNS:
            raise bad_filter(f"it has more than {MAX_PATTERNS} regular expressions")
        try:
            return self._compiler.compile(text)
        except ValueError as error:
            raise bad_filter(f"{quoted(text)} {printable(str(error))}") from None
