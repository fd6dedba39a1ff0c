"""Nomad's shapes of the records. What is redundant in them is composed here, and never stored."""
