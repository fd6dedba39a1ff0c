"""A task's output, followed through whichever servers fail.

Each frame names its numbered file and its offset there, and that place never moves. A request's offset
does: it counts from the oldest file, which rotation deletes. So a new stream starts early, and what was
already given is dropped.
"""

import base64
import codecs
import json
import time
from collections.abc import Callable, Iterator
from http.client import HTTPResponse
from typing import Any, NamedTuple

from corral.sdk.endpoints import PATIENCE_S, RETRY_S
from corral.sdk.transport import ApiError, HttpTransport, Unreachable

LOOK_BACK_BYTES = 2**20

_CHUNK_BYTES = 2**18
_PASSING = (429, 502)  # the server is busy, or cannot reach the node


class _LogPosition(NamedTuple):
    file: int
    offset: int


class _Piece(NamedTuple):
    start: _LogPosition
    data: bytes
    after_gap: bool = False  # whatever came just before it is gone

    @property
    def end(self) -> _LogPosition:
        return _LogPosition(self.start.file, self.start.offset + len(self.data))


_BEGINNING = _LogPosition(0, 0)


class FollowedLog:
    """A task's output as it grows, to be iterated once. `query` names the task and its stream."""

    def __init__(
        self,
        transport: HttpTransport,
        path: str,
        query: dict[str, str],
        last_bytes: int | None,
        on_gap: Callable[[], object] | None = None,
    ) -> None:
        self._transport, self._path, self._query, self._last_bytes = transport, path, query, last_bytes
        self._place: _LogPosition | None = None  # where the caller's next byte is, once that is known
        self._was_answered = False
        self._on_gap = on_gap

    def __iter__(self) -> Iterator[bytes]:
        if self._last_bytes == 0:  # no frame would say where the present is until the task prints again
            self._place = self._present()
        failing_since = None
        while True:
            try:
                pieces = self._read(self._last_bytes) if self._place is None else self._resume(self._place)
                for piece in pieces:
                    failing_since = None
                    if piece:
                        if self._on_gap and piece.after_gap and piece.start > (self._place or _BEGINNING):
                            self._on_gap()
                        self._place = piece.end
                        yield piece.data
                    elif self._place is None:  # it is quiet and has given nothing, so it is empty
                        self._place = _BEGINNING
                return
            except (ApiError, Unreachable) as error:
                if not self._was_answered or (isinstance(error, ApiError) and error.status not in _PASSING):
                    raise
                if isinstance(error, ApiError):
                    self._transport.move_on()
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since >= PATIENCE_S:
                    raise
            time.sleep(RETRY_S)

    def _present(self) -> _LogPosition:
        try:
            return max((piece.end for piece in self._read(1, follow=False) if piece), default=_BEGINNING)
        except ApiError as error:
            if error.status != 404:
                raise
            return _BEGINNING  # the task has not started

    def _resume(self, place: _LogPosition) -> Iterator[_Piece | None]:
        """Reads on from `place`: from near the end if that reaches back to it, else from the start."""
        for last_bytes in (LOOK_BACK_BYTES, None):
            is_behind, is_first = True, True
            for piece in self._read(last_bytes):
                if piece and is_first and last_bytes and piece.start > place:
                    break
                is_first = False
                if piece and is_behind:
                    if piece.end <= place:
                        continue
                    if piece.start < place:
                        piece = _Piece(place, piece.data[place.offset - piece.start.offset :])
                is_behind = False  # for good, since offsets start again in a file that somebody empties
                yield piece
            else:
                return

    def _read(self, last_bytes: int | None, *, follow: bool = True) -> Iterator[_Piece | None]:
        """Reads one stream. None is a heartbeat, due each second, so silence means a failed server."""
        query = self._query | ({"follow": "true"} if follow else {})
        if last_bytes is not None:
            query |= {"origin": "end", "offset": str(last_bytes)}
        with self._transport.stream(self._path, query) as response:
            self._was_answered, is_oldest = True, last_bytes is None
            for frame in frames_in(response):
                if data := base64.b64decode(frame.get("Data", "")):
                    file = int(frame["File"].rpartition(".")[2])
                    start = _LogPosition(file, frame["Offset"] - len(data))
                    yield _Piece(start, data, is_oldest or "AfterGap" in frame)
                    is_oldest = False
                else:
                    yield None


def frames_in(response: HTTPResponse) -> Iterator[Any]:
    """Decodes a stream of JSON objects with nothing between them."""
    decoder, text = json.JSONDecoder(), ""
    for chunk in codecs.iterdecode(iter(lambda: response.read1(_CHUNK_BYTES), b""), "utf-8"):
        text += chunk
        while text:
            try:
                frame, end = decoder.raw_decode(text)
            except json.JSONDecodeError:
                break  # the rest is yet to come
            text = text[end:]
            yield frame
    if text:
        raise ConnectionError
