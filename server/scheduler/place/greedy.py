"""The picks that "take the best row, then score it again" would make, found for many picks at once.

A row's next score can be higher than its last, and the row is then taken again at once. So each of its picks
ranks by the lowest score that the row has had up to it, and sorting by that gives the same order.
"""

from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from corral.server.scheduler.fleet.columns import Rows, Scores
from corral.server.scheduler.place.spread import SpreadRule

_SHALLOW = 8  # picks of one row


def greedy_picks(scores: Scores, scores_after: Callable[[Rows, Rows], Scores], count: int) -> Rows:
    """Returns up to `count` rows in order. Ties go to the lower row, and minus infinity is never picked.

    `scores_after(rows, picks)` broadcasts: it is what those rows score once they have had so many picks.
    """
    picks = np.argsort(-scores, kind="stable")[:count]
    picks = picks[scores[picks] > -inf]
    ranks = scores[picks]
    # The rows that could be picked more often than has been looked at, which doubles in each round.
    rows, lowest, depth = picks, ranks, 1
    while len(rows):
        later = scores_after(rows[:, np.newaxis], np.arange(depth, 2 * depth))
        later = np.minimum.accumulate(np.minimum(later, lowest[:, np.newaxis]), axis=1)
        picks, ranks = np.concatenate([picks, rows.repeat(depth)]), np.concatenate([ranks, later.ravel()])
        best = np.lexsort((picks, -ranks))[:count]
        best = best[ranks[best] > -inf]
        picks, ranks, depth = picks[best], ranks[best], 2 * depth
        goes_on = np.bincount(picks, minlength=len(scores))[rows] == depth
        rows, lowest = rows[goes_on], later[goes_on, -1]
    return picks


def picks_under_rules(
    scores: Scores, scores_after: Callable[[Rows, Rows], Scores], count: int, rules: Sequence[SpreadRule]
) -> Rows:
    """Does the same where a pick changes the scores of other rows too, and counts each pick in the rules."""
    scores, picks, times = scores.copy(), list[int](), dict[int, int]()
    if not len(scores):
        return np.zeros(0, np.intp)
    after_one, total = scores_after(np.arange(len(scores)), np.ones(1, np.intp)), np.empty_like(scores)
    after_more: dict[int, list[float]] = {}  # by row, from its second pick on
    for _ in range(count):
        np.add(scores, rules[0].scores, total)
        for rule in rules[1:]:
            total += rule.scores
        if total.item(row := int(total.argmax())) == -inf:
            break
        picks.append(row)
        for rule in rules:
            rule.count(row, +1)
        times[row] = taken = times.get(row, 0) + 1
        if taken > 1 and len(after_more.get(row, ())) < taken - 1:
            # For all that have been picked, since the others are likely to be picked again too.
            rows = [each for each in times if each not in after_more] if taken == 2 else [row]
            later = scores_after(np.array(rows)[:, np.newaxis], np.arange(2, max(2 * taken, _SHALLOW + 1)))
            after_more.update(zip(rows, later.tolist(), strict=True))
        scores[row] = after_one[row] if taken == 1 else after_more[row][taken - 2]
    return np.array(picks, np.intp)
