"""From scores to figures with intervals. A higher score always means member."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Scores = NDArray[np.float64]

LEVEL = 0.01  # of each test, or of a family of tests together
FPRS = (0.001, 0.01, 0.05)
DRAWS = 20_000
PERMUTATIONS = 4_999


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class OperatingPoint:
    """The attack that calls a record a member when its score is over `threshold`."""

    fpr: float
    threshold: float
    tpr: Estimate


def auc(members: Scores, non_members: Scores, risk: float = 0.05) -> Estimate:
    """Wilson's interval at the sample size that gives DeLong's variance.

    Unlike a normal interval it stays within [0, 1], and keeps a width when no score overlaps.
    """
    wins, losses = _share_below(members, non_members), _share_below(non_members, members)
    value = float(wins.mean())
    variance = wins.var(ddof=1) / len(wins) + losses.var(ddof=1) / len(losses)
    size = value * (1 - value) / variance if variance > 0 else min(len(wins), len(losses))
    width = stats.norm.isf(risk / 2) ** 2 / size
    centre = (value + width / 2) / (1 + width)
    reach = np.sqrt(width * value * (1 - value) + width**2 / 4) / (1 + width)
    return Estimate(value, max(0.0, float(centre - reach)), min(1.0, float(centre + reach)))


def resolved_fprs(non_members: int) -> list[float]:
    """The rates at which at least one non-member may be a false positive."""
    return [fpr for fpr in FPRS if fpr * non_members >= 1]


def operating_point(
    members: Scores, non_members: Scores, fpr: float, rng: np.random.Generator, risk: float = 0.05
) -> OperatingPoint:
    """The TPR at a measured FPR of at most `fpr`.

    The interval counts both sources of error. The number of non-members above the true threshold
    is Binomial(n, fpr), which places that threshold between two of their scores; given the count
    of members above it, the TPR has Clopper and Pearson's beta bounds.
    """
    thresholds = np.concatenate([[np.inf], np.sort(non_members)[::-1], [-np.inf]])
    total = len(members)
    above = total - np.searchsorted(np.sort(members), thresholds, side="right")
    allowed = int(fpr * len(non_members) + 1e-9)
    draws = rng.binomial(len(non_members), fpr, DRAWS)
    fewest, most = above[draws], above[draws + 1]
    tiny = 1e-9  # Beta(0, b) is 0 and Beta(a, 0) is 1
    low = np.quantile(rng.beta(fewest + tiny, total - fewest + 1), risk / 2)
    high = np.quantile(rng.beta(most + 1, total - most + tiny), 1 - risk / 2)
    tpr = Estimate(float(above[allowed + 1] / total), float(low), float(high))
    return OperatingPoint(fpr, float(thresholds[allowed + 1]), tpr)


def p_values(scores: Scores, non_members: Scores) -> Scores:
    """The chance that a non-member scores at least as high; valid for each score by itself."""
    at_least = len(non_members) - np.searchsorted(np.sort(non_members), scores, side="left")
    return (1 + at_least) / (1 + len(non_members))


def joint_test(scores: Scores, is_member: NDArray[np.bool_], rng: np.random.Generator) -> Scores:
    """A p-value for each row of `scores`, such that the smallest is one test of them all.

    It is a permutation test of the largest standardised statistic. Each row has two, both
    two-sided: the sum of the members' ranks, and the sum of -log of their upper-tail shares,
    which notices a few fully exposed records among many safe ones.
    """
    ranks = stats.rankdata(scores, axis=1) / (scores.shape[1] + 1)
    features = np.stack([ranks, -np.log1p(-ranks)], axis=1)
    features -= features.mean(axis=2, keepdims=True)
    features /= features.std(axis=2, keepdims=True) + 1e-9

    def statistics(labels: NDArray[np.bool_]) -> Scores:
        return np.abs(features @ labels).max(axis=1).round(6)

    null = np.array([statistics(rng.permutation(is_member)).max() for _ in range(PERMUTATIONS)])
    return p_values(statistics(is_member), null)


def _share_below(scores: Scores, others: Scores) -> Scores:
    """For each score, the share of `others` below it; a tie counts half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return below / (2 * len(others))
