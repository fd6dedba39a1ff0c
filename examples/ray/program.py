"""Sums squares on the Ray cluster of ray.nomad.hcl. Its arguments are the head and how many workers."""

import os
import sys
import time

import ray


@ray.remote
def square(number: int) -> tuple[int, str]:
    time.sleep(0.1)
    return number * number, os.environ["CORRAL_HOSTNAME"]


ray.init(sys.argv[1], _node_ip_address=os.environ["MASTER_ADDR"])
while ray.cluster_resources().get("CPU", 0) < int(sys.argv[2]):
    time.sleep(0.5)
squares, workers = zip(*ray.get([square.remote(each) for each in range(100)]), strict=True)
print("sum", sum(squares))
print("workers", *sorted(set(workers)))
