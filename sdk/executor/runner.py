"""Makes one call, in its task. This file travels with the call, so it may import only cloudpickle.

The outcome goes to the task's standard output, in base64 between two marks, since a log is text to a
container engine. Whatever the function prints goes to standard error.
"""

import base64
import os
import pickle
import signal
import sys
import traceback
import zipfile
import zlib
from typing import Any

import cloudpickle

MAX_CALL_MB = 1  # it is part of the job, which every server holds in memory
MAX_RESULT_MB = 64  # in base64 it must fit in the task's log
CALL_FILE = "call"
BEGIN, END = b"\n-----BEGIN OUTCOME-----\n", b"-----END OUTCOME-----\n"

_SLICE_BYTES = 2**20


class _Packer:
    """A file that compresses what is written, and gives up as soon as that is too much."""

    def __init__(self, what: str, limit_mb: int) -> None:
        self._what, self._limit_mb = what, limit_mb
        self._compressor, self._packed = zlib.compressobj(1), bytearray()

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        for start in range(0, len(view), _SLICE_BYTES):
            self._add(self._compressor.compress(view[start : start + _SLICE_BYTES]))

    def finish(self) -> bytes:
        self._add(self._compressor.flush())
        return bytes(self._packed)

    def _add(self, data: bytes) -> None:
        self._packed += data
        if len(self._packed) > self._limit_mb * 2**20:
            raise ValueError(
                f"the limit for {self._what} is {self._limit_mb} MiB, pickled and compressed. "
                "Keep large data in a file or an object store, and pass its name"
            )


def pack(value: object, what: str, limit_mb: int) -> bytes:
    """Pickles and compresses a value. Raises ValueError, which names it as `what`, if it is too large."""
    packer = _Packer(what, limit_mb)
    cloudpickle.dump(value, packer)
    return packer.finish()


def unpack(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))


def _packed_error(error: BaseException) -> bytes:
    try:
        return pack(error, "an exception", MAX_RESULT_MB)
    except Exception:
        return b""  # its traceback still tells the caller


def main() -> int:
    """Writes the traceback, if the call raised, and a NUL, and then the packed result or exception."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # being stopped is not an outcome of the function
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        with zipfile.ZipFile(os.path.dirname(__file__)) as archive:
            function, args, kwargs = unpack(archive.read(CALL_FILE))
        trace, packed = "", pack(function(*args, **kwargs), "a result", MAX_RESULT_MB)
    except BaseException as error:
        trace, packed = traceback.format_exc()[-_SLICE_BYTES:], _packed_error(error)
    outcome = trace.replace("\0", r"\0").encode(errors="backslashreplace") + b"\0" + packed
    with channel:
        channel.writelines((BEGIN, base64.encodebytes(outcome), END))
    return 1 if trace else 0


if __name__ == "__main__":
    sys.exit(main())
