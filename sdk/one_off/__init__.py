"""One command as a batch job, for `corral run` and `corral.Executor`: `job` writes it, for a `site`."""
