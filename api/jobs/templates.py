"""Parses the part of Go's template language that corral renders, and names whatever else it meets.

Scanning knows every kind of token of the language. What is supported is decided after that, so a new
function is a row in FUNCTIONS, and a block such as `range` is a new kind of Node.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from corral.api.findings import quoted
from corral.fsm.records.task import Template

FUNCTIONS = {"env": 1}  # the number of arguments of each

_SPACE = " \t\r\n"
_TRIM_BEFORE = re.compile(r"-[ \t\r\n]")
_BLANK = re.compile(r"[ \t\r\n]*")
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\.)*+"|`[^`]*`)
      | (?P<unclosed>["`])
      | (?P<name>[^\W\d]\w*)
      | (?P<variable>\$\w*)
      | (?P<number>[-+]?\.?\d[\w.]*)
      | (?P<field>\.[\w.]*)
      | (?P<pipe>\|)
      | (?P<character>'(?:[^'\\\n]|\\.){1,10}')
      | (?P<symbol>:=|.)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_LETTER_ESCAPES = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_MAX_NAMED = 4
_MAX_TOKENS = 1000  # in one action


class TemplateError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Call(NamedTuple):
    function: str
    arguments: tuple[str, ...]


Node = str | Call


class _Token(NamedTuple):
    kind: str
    text: str


class _Action(NamedTuple):
    line: int
    tokens: list[_Token]


def parse(text: str, left: str = "", right: str = "") -> list[Node]:
    """An empty delimiter is the usual one. Raises TemplateError."""
    pieces = _scan(text, left or "{{", right or "}}")
    return [piece if isinstance(piece, str) else _node(piece) for piece in pieces if piece]


def source_fault(template: Template) -> str | None:
    if template.source_path and template.embedded_tmpl:
        return "has both a SourcePath and an EmbeddedTmpl"
    return None if template.source_path or template.embedded_tmpl else "needs a SourcePath or an EmbeddedTmpl"


def file_mode(template: Template) -> int:
    """Raises ValueError."""
    perms = template.perms or "0644"
    if not re.fullmatch("0*[0-7]{1,4}", perms):
        raise ValueError(f'{quoted(perms)} is not a file mode in octal, such as "0644"')
    return int(perms, 8)


def _scan(text: str, left: str, right: str) -> Iterator[str | _Action]:
    closing = re.compile(rf"(?:(?P<trim>[ \t\r\n]++-)|[ \t\r\n]*+){re.escape(right)}")
    position, line = 0, 1
    while (start := text.find(left, position)) >= 0:
        line += text.count("\n", position, start)
        inside = start + len(left)
        if _TRIM_BEFORE.match(text, inside):
            yield text[position:start].rstrip(_SPACE)
            inside += 2
        else:
            yield text[position:start]

        if text.startswith("/*", inside):
            after = text.find("*/", inside + 2)
            if after < 0 or not (end := closing.match(text, after + 2)):
                raise TemplateError(line, f'a comment must end with "*/" and then {quoted(right)}')
        else:
            tokens: list[_Token] = []
            while not (end := closing.match(text, inside)):
                token = _TOKEN.match(text, _past_blanks(text, inside))
                if token is None or len(tokens) == _MAX_TOKENS:
                    raise TemplateError(line, f"{quoted(left)} is not closed by {quoted(right)}")
                if token.lastgroup == "unclosed":
                    raise TemplateError(line, "a string is not closed")
                tokens.append(_Token(str(token.lastgroup), token[0]))
                inside = token.end()
            yield _Action(line, tokens)
        position = _past_blanks(text, end.end()) if end["trim"] else end.end()
        line += text.count("\n", start, position)
    yield text[position:]


def _past_blanks(text: str, position: int) -> int:
    blanks = _BLANK.match(text, position)
    return blanks.end() if blanks else position


def _node(action: _Action) -> Node:
    line, tokens = action
    _refuse_unsupported(action)
    if not tokens:
        raise TemplateError(line, "there is nothing between the delimiters")
    first, *rest = tokens
    if first.kind == "string":
        if rest:
            raise TemplateError(line, "a string is not a function, so nothing may follow it")
        return _unquote(first.text, line)
    count = FUNCTIONS[first.text]
    if len(rest) != count or any(token.kind != "string" for token in rest):
        raise TemplateError(line, f'"{first.text}" takes {count} quoted string, as in {first.text} "NAME"')
    return Call(first.text, tuple(_unquote(token.text, line) for token in rest))


def _refuse_unsupported(action: _Action) -> None:
    foreign = [
        token
        for token in dict.fromkeys(action.tokens)
        if token.kind != "string" and token.text not in FUNCTIONS
    ]
    telling = [token for token in foreign if token.kind != "symbol"] or foreign
    names = [
        quoted(text) if kind in ("name", "symbol") else f"the {kind} {quoted(text)}"
        for kind, text in telling[:_MAX_NAMED]
    ]
    if names:
        raise TemplateError(
            action.line,
            f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} not supported: "
            f"corral renders only text, strings and {', '.join(FUNCTIONS)}",
        )


def _unquote(literal: str, line: int) -> str:
    def unescape(escape: re.Match[str]) -> str:
        code = escape[1]
        if code in _LETTER_ESCAPES:
            return _LETTER_ESCAPES[code]
        if len(code) == 3:  # one byte, which need not be a whole character
            byte = int(code[1:], 16) if code[0] == "x" else int(code, 8)
            return bytes([byte]).decode(errors="surrogateescape")
        if len(code) > 3 and (point := int(code[1:], 16)) <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF:
            return chr(point)
        raise TemplateError(line, f"a string holds the unknown escape {quoted(escape[0])}")

    body = literal[1:-1]
    return body.replace("\r", "") if literal[0] == "`" else _ESCAPE.sub(unescape, body)
