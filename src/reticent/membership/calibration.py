"""Token calibration: the log-probability that each token would have, were its record no member.

On known non-members, a linear fit and then boosted trees learn to predict the target's
log-probability from the references', and further trees learn how far off that tends to be.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reticent.lm.tokens import Part
from reticent.membership.cohort import Cohort
from reticent.membership.statistics import Scores

MOST_TRAINING_TOKENS = 200_000
LEAST_ERROR = 0.02  # nats; on the near-zero errors of a template, gamma regression diverges
# A token's hints leave out its record's whole lot. Were the record alone left out, the trees could
# work its own score out of them, and would take themselves for more exact than they are.
LOTS = 16
TREES = {
    "max_leaf_nodes": 12,
    "min_samples_leaf": 40,
    "max_bins": 63,
    "early_stopping": False,
    "random_state": 0,  # or they would draw on numpy's global generator
}


class Expectation(NamedTuple):
    mean: Scores
    deviation: Scores


class Calibration:
    """`references` has each one's log-probabilities by its name, the closest first."""

    def __init__(self, cohort: Cohort, target: Scores, references: Mapping[str, Scores]) -> None:
        self.target, self.references = target, list(references.values())
        self.untrained = [values for name, values in references.items() if name == "base"]
        current = np.concatenate([ids[1:] for ids in cohort.sequences])
        previous = np.concatenate([ids[:-1] for ids in cohort.sequences])
        self.traits = [
            current,
            cohort.token_parts,
            np.concatenate([np.arange(len(ids) - 1) for ids in cohort.sequences]),
            np.concatenate([_repetitions(ids)[1:] for ids in cohort.sequences]),
        ]
        bigram = current.astype(np.int64) << 32 | previous
        self.groups = [_Groups(keys, cohort.owners % LOTS) for keys in (current, bigram, previous)]
        self.folds = cohort.folds[cohort.owners]
        self.known = cohort.non_members[cohort.owners] & (cohort.token_parts != Part.FRAME)

    def expect(self, fold: int) -> Expectation:
        """For the tokens of `fold`, from fits that saw none of them.

        A trained reference has learnt from the other half's non-members. So whatever uses one is
        fitted within the half, where it saw nothing.
        """
        from sklearn.ensemble import HistGradientBoostingRegressor  # slow, and `erase` needs none

        others = self.known & (self.folds != fold)
        trained = len(self.references) > len(self.untrained)
        taught = others & (self.folds % 2 == fold % 2) if trained else others
        rows = np.flatnonzero(taught)[:MOST_TRAINING_TOKENS]
        places = np.concatenate([rows, np.flatnonzero(self.folds == fold)])
        seen, judged = slice(len(rows)), slice(len(rows), None)
        if not len(rows) or len(places) == len(rows):
            return Expectation(self.target[places[judged]], np.ones(len(places) - len(rows)))

        # How the same token, bigram and predecessor fared in other records.
        missed = self.target - _linear(self.references, self.target, rows)
        shifts, shares = zip(*(g.mean(missed, taught, places) for g in self.groups), strict=True)
        hints = list(shifts)
        plain = _linear(self.untrained, self.target, np.flatnonzero(others))
        if trained:
            hints += [g.mean(self.target - plain, others, places)[0] for g in self.groups]
        for group in self.groups[:2]:  # in a template, a token scores alike wherever it stands
            level, share = group.mean(self.target, others, places)
            hints.append(level - share * plain[places])

        target, references = self.target[places], [values[places] for values in self.references]
        guess = _linear([*references, *hints], target, seen)
        gaps = [references[0] - other for other in references[1:]]
        traits = [values[places] for values in self.traits]
        features = np.stack([*references, *gaps, *traits, *hints, *shares, guess], 1)
        trees = HistGradientBoostingRegressor(max_iter=50, **TREES)
        mean = guess + trees.fit(features[seen], (target - guess)[seen]).predict(features)
        trees = HistGradientBoostingRegressor(loss="gamma", max_iter=30, **TREES)
        trees.fit(features[seen], np.abs(target - mean)[seen] + LEAST_ERROR)
        return Expectation(mean[judged], np.sqrt(np.pi / 2) * trees.predict(features[judged]))


def _linear(columns: Sequence[Scores], target: Scores, rows: NDArray[np.intp] | slice) -> Scores:
    """`target` everywhere, by least squares on `rows`."""
    design = np.stack([np.ones(len(target[rows])), *(column[rows] for column in columns)], 1)
    offset, *slopes = np.linalg.lstsq(design, target[rows], rcond=1e-6)[0]
    terms = (slope * column for slope, column in zip(slopes, columns, strict=True))
    return sum(terms, np.full(len(target), offset))


class _Groups:
    """Tokens that share a key, such as their id."""

    def __init__(self, keys: NDArray[np.int64], lots: NDArray[np.int64]) -> None:
        self.group = np.unique(keys, return_inverse=True)[1]
        self.within_lot = np.unique(self.group << 32 | lots, return_inverse=True)[1]

    def mean(
        self, values: Scores, taught: NDArray[np.bool_], places: NDArray[np.intp]
    ) -> tuple[Scores, Scores]:
        """At `places`: the mean of the group's n taught tokens in other lots, shrunk by
        n / (n + 1), and that factor."""

        def elsewhere(weights: Scores) -> Scores:
            own = np.bincount(self.within_lot, weights)[self.within_lot[places]]
            return np.subtract(np.bincount(self.group, weights)[self.group[places]], own)

        count = elsewhere(taught.astype(float))
        return elsewhere(values * taught) / (count + 1), count / (count + 1)


def _repetitions(ids: Sequence[int]) -> list[int]:
    """How often each token has occurred earlier in its record."""
    seen: Counter[int] = Counter()
    counts = []
    for token in ids:
        counts.append(seen[token])
        seen[token] += 1
    return counts
