"""Nodes that exist only in this process. They take work and report on it, and run nothing."""
