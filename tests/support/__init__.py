"""Fakes, builders and harnesses that the tests share."""
