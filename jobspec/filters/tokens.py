"""A filter's text as words, strings and marks."""

import re
from typing import Literal, NamedTuple

import msgspec

from corral.config.wording import quoted
from corral.fsm.commands import Refused
from corral.jobspec.findings import invalid

_TOKEN = re.compile(
    r"""(?P<word>[\w./-]+) | (?P<mark>==|!=|[()\[\]{},]) | (?P<string>`[^`]*`|"(?:[^"\\]|\\.)*") | \S""",
    re.VERBOSE | re.DOTALL,
)


class FilterToken(NamedTuple):
    kind: Literal["word", "mark", "string", "end"]
    text: str
    offset: int


def bad_filter(cause: str) -> Refused:
    return invalid(f"Invalid filter: {cause}")


class FilterTokens:
    """A cursor over a filter's tokens. It never moves past the end."""

    def __init__(self, source: str) -> None:
        self._tokens = [*map(_token, _TOKEN.finditer(source)), FilterToken("end", "", len(source))]
        self._at = 0

    def peek(self, ahead: int = 0) -> FilterToken:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def sees(self, phrase: str, ahead: int = 0) -> bool:
        tokens = ((self.peek(at), word) for at, word in enumerate(phrase.split(), ahead))
        return all(token.kind != "string" and token.text == word for token, word in tokens)

    def skip(self, phrase: str) -> bool:
        if found := self.sees(phrase):
            self._at += len(phrase.split())
        return found

    def expect(self, phrase: str) -> None:
        if not self.skip(phrase):
            raise self.unexpected(quoted(phrase))

    def take(self, what: str) -> FilterToken:
        """Consumes a word or a string."""
        if (token := self.peek()).kind not in ("word", "string"):
            raise self.unexpected(what)
        self._at += 1
        return token

    def unexpected(self, expected: str) -> Refused:
        token = self.peek()
        found = "the end" if token.kind == "end" else quoted(token.text)
        return bad_filter(f"expected {expected} at column {token.offset + 1}, but found {found}")


def _token(match: re.Match[str]) -> FilterToken:
    text, offset = match[0], match.start()
    if match["word"] or match["mark"]:
        return FilterToken("word" if match["word"] else "mark", text, offset)
    if not match["string"]:
        fault = "is never closed" if text in '"`' else "is not part of the language"
        raise bad_filter(f"{quoted(text)} at column {offset + 1} {fault}")
    try:
        return FilterToken("string", text[1:-1] if text[0] == "`" else msgspec.json.decode(text), offset)
    except (msgspec.DecodeError, UnicodeError):
        raise bad_filter(
            f"the string at column {offset + 1} has a bad escape; between `backticks` none is needed"
        ) from None
