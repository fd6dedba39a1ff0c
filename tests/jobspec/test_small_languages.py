"""Id sets, versions, filters and durations: each means what it should, or is refused."""

import operator
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from corral.config.values import duration_s
from corral.fsm.commands import Refused
from corral.fsm.resources.idset import MAX_IDS, format_idset, parse_idset
from corral.jobspec.constraints.versions import version_matcher
from corral.jobspec.filters.syntax import parse
from support.properties import seeded

RELATIONS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
NUMBERS = st.tuples(*[st.integers(0, 2) | st.just(10)] * 3)
PRERELEASES = st.lists(st.sampled_from([2, 10, "alpha", "rc"]), max_size=2)


def soup(*words):
    """Mostly the language's own words, in any order."""
    odd = st.sampled_from([" ", "\n", "\0", "²", "٣", "\udc80", "9" * 5000]) | st.characters()
    return st.lists(st.sampled_from(words) | st.sampled_from(words) | odd, max_size=10).map("".join)


def spelt(numbers, prerelease=()):
    return ".".join(map(str, numbers)) + ("-" + ".".join(map(str, prerelease)) if prerelease else "")


@seeded(60)
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=6))
def test_an_id_set_is_the_union_of_its_ranges(ranges):
    ids = parse_idset(",".join(f"{one}-{other}" for one, other in ranges))

    assert ids == {each for pair in ranges for each in range(min(pair), max(pair) + 1)}
    assert parse_idset(format_idset(ids)) == ids


@seeded(100)
@given(soup("0", "7", "-", ",", "4000000000"))
def test_any_text_is_an_id_set_or_is_refused(text):
    with suppress(ValueError):
        assert len(parse_idset(text)) <= MAX_IDS


@seeded(100)
@given(NUMBERS, PRERELEASES, st.sampled_from(list(RELATIONS)), NUMBERS, PRERELEASES)
def test_semver_orders_as_its_specification_says(numbers, prerelease, relation, bound, bound_prerelease):
    def rank(numbers, words):
        return numbers, not words, [(isinstance(word, str), word) for word in words]

    matches = version_matcher(f"{relation} {spelt(bound, bound_prerelease)}", semver=True)

    expected = RELATIONS[relation](rank(numbers, prerelease), rank(bound, bound_prerelease))
    assert matches(spelt(numbers, prerelease) + "+build") == expected


@seeded(60)
@given(NUMBERS, NUMBERS)
def test_a_pessimistic_bound_lets_only_its_last_number_rise(version, bound):
    matches = version_matcher(f"~> {spelt(bound)}", semver=False)

    assert matches(spelt(version)) == (bound <= version < (bound[0], bound[1] + 1, 0))


@seeded(100)
@given(*[soup("1", "1.2", ".", "-", "+", "v", "rc", ">=", "~>", ",")] * 2, st.booleans())
def test_any_text_is_a_version_constraint_or_is_refused(constraint, version, semver):
    assert version_matcher(">= 1.0-rc", semver=semver)(version) in (True, False)
    try:
        matches = version_matcher(constraint, semver=semver)
    except ValueError as error:
        assert "version" in str(error)
    else:
        assert matches(version) in (True, False)


@seeded(150)
@given(soup("ID", " == ", " matches ", " in ", "not ", " and ", "any ", " as ", *'"`\\()[]{}.,', "`\udc80`"))
def test_any_text_is_a_filter_or_is_refused(text):
    """What filters mean is tested in tests/api/test_filters.py."""
    with suppress(Refused):
        parse(text)


@seeded(60)
@given(soup("1", "0", ".", "s", "ms", "h"))
def test_any_text_is_a_duration_or_is_refused(text):
    with suppress(ValueError):
        assert duration_s(text) > 0
