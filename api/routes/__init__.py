"""Handlers, by noun. `table` binds them to methods and paths."""
