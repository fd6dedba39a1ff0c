"""Finds records by the start of their ids, or by a part of their names."""
