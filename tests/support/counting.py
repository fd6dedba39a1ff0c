"""Costs are tested by counting work, never by timing it."""


def count_calls(monkeypatch, owner, name):
    """A list that grows by the arguments of each call."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls
