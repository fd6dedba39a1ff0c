"""Turns evaluations into plans."""
