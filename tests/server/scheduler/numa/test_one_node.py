"""The short way to pins gives what the allocator's search does."""

from random import Random

import pytest

from corral.fsm.fixups import canonical_node
from corral.fsm.records.resources import AFFINITIES, POLICIES
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Capacity, Usage, nodes_used, with_pins
from corral.server.scheduler.numa.allocator import Allocator
from corral.server.scheduler.numa.one_node import on_one_numa_node
from support.machines import numa_job, numa_node


@pytest.mark.parametrize("seed", range(30))
def test_it_gives_the_pins_of_the_search_whenever_those_are_on_one_node(seed):
    random, usage, held, answered = Random(seed), Usage(), [], 0
    cores = tuple(random.choice((4, 8, 12)) for _ in range(random.randint(1, 4)))
    node = numa_node(cores=cores, memory_mb=random.choice((None, 8192)), smt=random.choice((1, 2, 4)))
    capacity = Capacity.of(canonical_node(node))
    for _ in range(60):
        if held and random.random() < 0.5:
            usage.remove(held.pop(random.randrange(len(held))))
        rule = random.choice([{"affinity": random.choice(AFFINITIES)}, {"policy": random.choice(POLICIES)}])
        job = numa_job("job", cores=random.randint(1, 6), memory_mb=random.randint(10, 6000), **rule)
        ask = Ask.of(job, job.task_groups[0])

        quick = on_one_numa_node(ask, capacity, usage)
        searched = Allocator(ask, capacity, usage, may_solve=False).allocate()

        is_on_one = (
            not isinstance(searched, str) and len(nodes_used(ask.alignments[0], capacity, searched)) == 1
        )
        assert quick == (searched if is_on_one else None)
        if quick:
            answered += 1
            held.append(with_pins(ask, capacity, quick))
            usage.add(held[-1])
    assert answered
