import random

import prometheus_client

from corral.server.metrics import _SECONDS, Histogram


def test_a_histogram_gives_what_the_librarys_own_does():
    ours = Histogram("wait_seconds", "A wait")
    theirs = prometheus_client.Histogram("wait_seconds", "A wait", buckets=_SECONDS, registry=None)
    draw = random.Random(1)
    for seconds in [0, *_SECONDS[:-1], 3600, *(10 ** draw.uniform(-5, 2) for _ in range(500))]:
        ours.observe(seconds)
        theirs.observe(seconds)

    def samples(histogram):
        [family] = histogram.collect()
        return [each for each in family.samples if not each.name.endswith("_created")]

    assert samples(ours) == samples(theirs)
