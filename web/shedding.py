"""Refuses requests as soon as they are parsed, which costs far less than a refusal by a handler.

Under a flood, that difference is time in which the server does its work. Private names of aiohttp are used,
which is one reason why its minor version is pinned.
"""

from collections.abc import Callable

from aiohttp import web
from aiohttp.http import RawRequestMessage

# Given a request's method and raw path, it says why there is no room for it, or else returns "".
Shed = Callable[[str, str], str]


def too_many_requests(reason: str, *, closes: bool = False) -> bytes:
    """Returns a whole answer with the status 429."""
    text, connection = reason.encode(), b"Connection: close\r\n" if closes else b""
    return (
        b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Type: text/plain; charset=utf-8\r\n"
        b"%bContent-Length: %d\r\n\r\n%b" % (connection, len(text), text)
    )


class SheddingConnection(web.RequestHandler):
    """Sheds only a request that has come whole, on an idle connection that stays open."""

    shed: Shed | None = None

    def data_received(self, data: bytes) -> None:
        idle = self._waiter
        if self.shed is None or idle is None or idle.done() or self.writing_paused:
            super().data_received(data)
            return
        self._waiter = None  # or the handler would be woken for the request
        try:
            super().data_received(data)
        finally:
            self._waiter = idle
        if len(self._messages) == 1:
            self._shed_the_request(self.shed)
        if self._messages:
            idle.set_result(None)

    def _shed_the_request(self, shed: Shed) -> None:
        message, body = self._messages[0]
        if not isinstance(message, RawRequestMessage) or message.should_close or message.upgrade:
            return
        is_whole = body.is_eof() and not self._reading_paused
        if (
            is_whole
            and self.transport
            and self._parser
            and (why := shed(message.method, message.url.raw_path))
        ):
            self._messages.clear()
            self._parser.message_consumed()
            self._next_keepalive_close_time = self._loop.time() + self.keepalive_timeout
            self.transport.write(too_many_requests(why))
