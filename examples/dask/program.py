"""Sums squares on the Dask cluster of dask.nomad.hcl. It takes the scheduler and how many workers."""

import os
import sys

from distributed import Client


def square(number: int) -> int:
    return number * number


with Client(sys.argv[1], timeout=120) as client:
    client.wait_for_workers(int(sys.argv[2]), timeout=120)
    print("sum", client.submit(sum, client.map(square, range(100))).result())
    print("workers", *sorted(client.run(lambda: os.environ["CORRAL_HOSTNAME"]).values()))
