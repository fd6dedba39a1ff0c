"""Small pieces of what the user reads."""

import difflib
from collections.abc import Collection


def unknown(noun: str, name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f'there is no {noun} "{name}". Did you mean "{close[0]}"?'
    return f'there is no {noun} "{name}". ' + (f"Choose from {', '.join(known)}" if known else "It has none")
