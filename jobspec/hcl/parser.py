"""Parses HCL's native syntax by recursive descent, with one token of lookahead. The grammar is:

    body        (NAME "=" expression | NAME (NAME | STRING)* "{" body "}")*
    expression  operation ("?" expression ":" expression)?
    operation   operand (OPERATOR operand)*
    operand     ("-" | "!") operand | term ("." (NAME | NUMBER | "*") | "[" (expression | "*") "]")*
    term        NUMBER | STRING | NAME | NAME "(" items "..."? ")" | "(" expression ")"
                | "[" (items | loop) "]" | "{" ((expression ("=" | ":") expression ","?)* | loop) "}"
    items       (expression ("," expression)* ","?)?
    loop        "for" NAME ("," NAME)? "in" expression ":" (expression "=>")? expression "..."?
                ("if" expression)?

It is more lenient than the specification about line breaks: none is needed between the items of a body or an
object, and one may follow an operator or its right operand.
"""

import re
from collections.abc import Iterator
from functools import partial

from corral.config.wording import quoted
from corral.jobspec.hcl import syntax
from corral.jobspec.hcl.errors import HclError, Position, SourceFile, located
from corral.jobspec.hcl.lexer import HclLexer, HclToken
from corral.jobspec.hcl.limits import TOKEN_STEPS, StepBudget, check_length, check_nesting
from corral.jobspec.hcl.templates import read_template
from corral.jobspec.hcl.values import to_number

_KEYWORDS = {"true": True, "false": False, "null": None}
_LOOSEST_FIRST = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / %")
_PRECEDENCE = {symbol: rank for rank, symbols in enumerate(_LOOSEST_FIRST, 1) for symbol in symbols.split()}
_OPEN_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+(?!")')
_DESCRIPTIONS = {"end": "the end", "newline": "the end of the line", "string": "a string"}


def parse_body(source: SourceFile, budget: StepBudget) -> syntax.HclBody:
    return HclParser(source, 0, budget, embedded=False, in_template=False).body("end", 0)


def parse_expression(source: SourceFile, budget: StepBudget) -> syntax.HclNode:
    expression, end = _embedded_expression(source, 0, budget=budget, depth=0)
    if end < len(source.text):
        raise HclError("expected the end of the value", Position(source, end))
    return expression


def _embedded_expression(
    source: SourceFile, offset: int, *, budget: StepBudget, depth: int
) -> tuple[syntax.HclNode, int]:
    """Returns the expression at `offset`, and the offset of what ends it. Depth 0 is outside any template."""
    parser = HclParser(source, offset, budget, embedded=True, in_template=depth > 0)
    return parser.expression(depth), parser.expect("end").at.offset


class HclParser:
    """Has a method for each rule. Its `depth` counts the rules around it, and so bounds Python's stack."""

    def __init__(
        self, source: SourceFile, offset: int, budget: StepBudget, *, embedded: bool, in_template: bool
    ) -> None:
        with located(Position(source, 0)):
            check_length(len(source.text))
        self._budget = budget
        self._in_template = in_template
        self._lexer = HclLexer(source, offset, embedded=embedded)
        self._previous = self._token = self._lexer.next_token()

    def body(self, closer: str, depth: int) -> syntax.HclBody:
        attributes: dict[str, syntax.HclAttribute] = {}
        blocks = []
        while not self._skip_lines().accept(closer):
            self._check_depth(depth)
            _, name, at = self.accept("for") or self.expect("name")
            if not self.accept("="):
                labels = tuple(self._labels(depth))
                self._skip_lines().expect("{")
                blocks.append(syntax.HclBlock(at, name, labels, self.body("}", depth + 1)))
            elif name in attributes:
                raise HclError(f'"{name}" is already set, on line {attributes[name].at.line}', at)
            else:
                attributes[name] = syntax.HclAttribute(at, name, self.expression(depth + 1))
        return syntax.HclBody(attributes, tuple(blocks))

    def _labels(self, depth: int) -> Iterator[str]:
        while self._token.kind in ("name", "string"):
            if self._token.kind == "name":
                yield self._advance().text
            elif isinstance(label := self._template(depth), syntax.Constant):
                yield str(label.value)
            else:
                raise HclError("a label is plain text. To compute one, use a dynamic block", label.at)

    def expression(self, depth: int) -> syntax.HclNode:
        at, condition = self._token.at, self._operation(1, depth)
        if not self.accept("?"):
            return condition
        then = self._skip_lines().expression(depth + 1)
        self._skip_lines().expect(":")
        return syntax.Conditional(at, condition, then, self._skip_lines().expression(depth + 1))

    def _operation(self, loosest: int, depth: int) -> syntax.HclNode:
        """Parses operands joined by operators whose precedence is at least `loosest`."""
        at, left, tightest = self._token.at, self._operand(depth), len(_LOOSEST_FIRST)
        # A tighter operator belongs to the right operand, so one that comes after a line break is a mistake.
        while loosest <= (rank := _PRECEDENCE.get(self._token.kind, 0)) <= tightest:
            symbol, tightest = self._advance().text, rank
            left = syntax.Operation(at, symbol, (left, self._skip_lines()._operation(rank + 1, depth + 1)))
            self._skip_lines()
        return left

    def _operand(self, depth: int) -> syntax.HclNode:
        self._check_depth(depth)
        at = self._token.at
        if sign := self.accept("-") or self.accept("!"):
            return syntax.Operation(at, sign.text, (self._operand(depth + 1),))
        base, steps = self._term(depth + 1), tuple(self._steps(depth + 1))
        if isinstance(base, syntax.Reference):
            return syntax.Reference(at, base.name, steps)
        return syntax.Traversal(at, base, steps) if steps else base

    def _steps(self, depth: int) -> Iterator[syntax.Step]:
        while self._token.kind in (".", "["):
            at = self._token.at
            if self.accept("["):
                key = None if self.accept("*") else self.expression(depth)
                yield syntax.Step(at, "[", key, self.expect("]").at.offset + 1)
            else:
                self._advance()
                last = self.accept("*") or self.accept("number") or self.expect("name")
                key = None if last.kind == "*" else syntax.Constant(at, last.text)
                yield syntax.Step(at, ".", key, last.at.offset + len(last.text))

    def _term(self, depth: int) -> syntax.HclNode:
        kind, text, at = self._token
        if kind == "string":
            return self._template(depth)
        if self.accept("number"):
            with located(at):
                return syntax.Constant(at, to_number(text))
        if self.accept("name"):
            if self.accept("("):
                return syntax.FunctionCall(at, text, *self._items(")", depth))
            return syntax.Constant(at, _KEYWORDS[text]) if text in _KEYWORDS else syntax.Reference(at, text)
        if self.accept("["):
            if self.accept("for"):
                return self._loop(at, "]", depth)
            return syntax.TupleExpr(at, self._items("]", depth)[0])
        if self.accept("{"):
            return self._loop(at, "}", depth) if self._skip_lines().accept("for") else self._object(at, depth)
        self.expect("(")
        inner = self.expression(depth)
        self.expect(")")
        return syntax.Parenthesized(at, inner)

    def _items(self, closer: str, depth: int) -> tuple[tuple[syntax.HclNode, ...], bool]:
        """Returns a list's items or a call's arguments, and whether `...` expands the last."""
        items = []
        while not self.accept(closer):
            items.append(self.expression(depth))
            if not self.accept(","):
                expands = closer == ")" and bool(self.accept("..."))
                self.expect(closer)
                return tuple(items), expands
        return tuple(items), False

    def _object(self, at: Position, depth: int) -> syntax.ObjectExpr:
        keys, values = [], []
        while not self._skip_lines().accept("}"):
            key = self.expression(depth)
            if not self.accept(":"):
                self.expect("=")
            keys.append(_as_key(key))
            values.append(self.expression(depth))
            self._skip_lines().accept(",")
        return syntax.ObjectExpr(at, tuple(keys), tuple(values))

    def _loop(self, at: Position, closer: str, depth: int) -> syntax.ForExpr:
        """Parses the rest of a `for` expression, which makes a map if it is within braces."""
        names = [self.expect("name").text]
        if self.accept(","):
            names.append(self.expect("name").text)
        if not self.accept("name", "in"):
            raise self._unexpected()
        collection = self.expression(depth)
        self.expect(":")
        key, value, grouped = None, self.expression(depth), False
        if closer == "}":
            self.expect("=>")
            key, value, grouped = value, self.expression(depth), bool(self.accept("..."))
        condition = self.expression(depth) if self.accept("name", "if") else None
        self.expect(closer)
        return syntax.ForExpr(at, tuple(names), collection, value, key, condition, grouped)

    def _template(self, depth: int) -> syntax.HclNode:
        _, opener, at = self._token
        read = partial(_embedded_expression, at.source, budget=self._budget, depth=depth + 1)
        with located(at):
            template, self._lexer.offset = read_template(at, opener, read, self._budget)
        self._advance()
        return template

    def accept(self, kind: str, text: str = "") -> HclToken | None:
        """Takes the next token if it is of this kind and, where one is given, has this text."""
        return self._advance() if self._token.kind == kind and text in ("", self._token.text) else None

    def expect(self, kind: str) -> HclToken:
        if self._token.kind != kind:
            raise self._unexpected(kind)
        return self._advance()

    def _advance(self) -> HclToken:
        with located(self._token.at):
            self._budget.spend(TOKEN_STEPS)
        self._previous, self._token = self._token, self._lexer.next_token()
        return self._previous

    def _skip_lines(self) -> "HclParser":
        while self._token.kind == "newline":
            self._advance()
        return self

    def _check_depth(self, depth: int) -> None:
        with located(self._token.at):
            check_nesting(depth)

    def _unexpected(self, expected: str = "") -> HclError:
        """Returns the error for the next token, with a guess at what the writer meant."""
        kind, text, at = self._token
        message = f"did not expect {_DESCRIPTIONS.get(kind) or quoted(text)} here"
        if _OPEN_STRING.match(at.source.text, at.offset):
            message += ", and it is not closed on its line. Is a quote or a closing brace missing before it?"
        elif self._in_template:
            message += ". For a plain ${, as in a shell script, write $${"
        elif kind == "string" and self._previous.kind in ("{", "newline"):
            message += '. A block takes no quoted names: write a map, as in env = { "a.b" = 1 }'
        elif self._previous.kind == "=":
            message += ': a value must follow "="'
        elif kind == ",":
            message += ". The arguments of a block go on lines of their own, without commas"
        elif kind in ("name", "string", "number") and expected in (")", "]", "end"):
            message += ". Is a comma or a closing bracket missing before it?"
        return HclError(message, at)


def _as_key(key: syntax.HclNode) -> syntax.HclNode:
    """Returns an object's key, in which a bare word stands for itself."""
    if isinstance(key, syntax.Reference):
        if key.steps:
            raise HclError("put this key in quotes or, if it refers to a value, in parentheses", key.at)
        return syntax.Constant(key.at, key.name)
    return syntax.Constant(key.at, "null") if isinstance(key, syntax.Constant) and key.value is None else key
