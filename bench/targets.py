"""Prints a benchmark's figures beside their targets, and remembers the misses."""

import sys

_missed = []


def at_least(what, figure, target, unit=""):
    _judge(what, figure >= target, f"{_text(figure, unit):>12}   at least {_text(target, unit)}")


def at_most(what, figure, target, unit=""):
    _judge(what, figure <= target, f"{_text(figure, unit):>12}   at most {_text(target, unit)}")


def show(what, figure, unit=""):
    """Prints a figure that has no target."""
    print(f"{what:64} {_text(figure, unit):>12}", flush=True)


def skip(what, reason):
    print(f"{what:64}      skipped: {reason}", flush=True)


def finish():
    """Exits, with 1 if a target was missed."""
    sys.exit(f"missed: {'; '.join(_missed)}" if _missed else 0)


def _judge(what, is_met, text):
    print(f"{what:64} {text}{'' if is_met else '   MISSED'}", flush=True)
    if not is_met:
        _missed.append(what)


def _text(figure, unit):
    number = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
    return f"{number}{unit}" if unit in ("", "x", "%", "/s") else f"{number} {unit}"
