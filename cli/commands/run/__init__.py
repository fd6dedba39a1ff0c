"""`corral run`: one command as a batch job. `command` has the flags, and `follow` the waiting."""
