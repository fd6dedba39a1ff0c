"""`corral.Executor`, which runs each call as a batch job. No other part of corral may use pickles.

`executor` is what users see, `dispatcher` submits and watches the jobs, `job` writes one, `runner` is what
its task runs, and `outcome` reads what came of it.
"""
