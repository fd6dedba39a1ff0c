"""Settings and strategies that the property tests share."""

import os

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st


def seeded(examples, **options):
    """The same examples on every run. To search, set PROPERTY_SEED, and PROPERTY_SCALE for more."""
    chosen = settings(
        max_examples=examples * int(os.environ.get("PROPERTY_SCALE", 1)),
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        **options,
    )
    return lambda test: seed(int(os.environ.get("PROPERTY_SEED", 0)))(chosen(test))


@st.composite
def damaged(draw, data):
    """`data` with a few bytes changed, added or taken out, or cut short. It is never the same."""
    at = draw(st.integers(0, len(data) - 1))
    other = bytes([data[at] ^ draw(st.integers(1, 255))])
    added = draw(st.binary(min_size=1, max_size=8))
    before, after = data[:at], data[at + 1 :]
    return draw(st.sampled_from([before + other + after, before + added + data[at:], before + after, before]))


@st.composite
def in_pieces(draw, data):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=8)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
