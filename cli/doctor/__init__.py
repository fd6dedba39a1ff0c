"""`corral doctor`, which checks a server or a node and changes nothing. Start at `command.py`."""
