"""Raft, by way of pysyncobj."""
