"""Files that people write, whatever editor saved them."""

import codecs
from pathlib import Path


def read_text(path: Path) -> str:
    """Raises ValueError with the cause, for the caller to put after the file's name."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise ValueError(error.strerror) from None


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it. No byte order mark is left, and lines end in LF."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8. Save the file in that encoding") from None
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. Save the file in that encoding")
    return text.replace("\r\n", "\n").replace("\r", "\n")
