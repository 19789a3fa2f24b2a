"""Our two attacks, put together from the passes.

Calibration takes out how hard a record is, and adds the noise of its own guesses. Records that
share a template are all about as hard, so there it takes out little. Each attack therefore leans on
a plainer signal as far as calibration fails, which the non-members show.
"""

import numpy as np

from reticent.membership.cohort import FOLDS
from reticent.membership.evidence import Evidence
from reticent.membership.judges import Scorer
from reticent.membership.statistics import Scores

Z_RANGE = (-6.0, 3.5)  # no single token makes a member


def queries(evidence: Evidence) -> Scores:
    return _calibrated(evidence, evidence.passes.calibrators)[0]


def weights(evidence: Evidence) -> Scores:
    """Where a template is learnt by heart, the change is no longer a sum of gradients."""
    calibrated, doubt = _calibrated(evidence, ("base",))
    regressed = _standardised(evidence, evidence.passes.weights(evidence.part))
    return (1 - doubt) ** 3 * np.nan_to_num(regressed) + doubt * calibrated


def _calibrated(evidence: Evidence, references: tuple[Scorer, ...]) -> tuple[Scores, Scores]:
    """1 - ρ parts of `Σ w z / sqrt(Σ w²)` and ρ of the loss attack, both standardised; and ρ.

    ρ is the share of the loss's variance that calibration leaves. Training lifts a token by more,
    the more it varies, so w = σ. Without a trained reference much of σ is what fine-tuning did to
    all records, and `w = (1 - p) sqrt(σ)` serves better.
    """
    target = evidence.passes.log_probs("target")
    mean, deviation = evidence.passes.expectation(references)
    z = ((target - mean) / deviation).clip(*Z_RANGE)
    weight = deviation
    if len(references) < 2:
        weight = (1 - np.exp(mean.clip(max=0)) + 1e-6) * np.sqrt(deviation)
    surprise = evidence.total(weight * z) / np.sqrt(evidence.total(weight**2))
    fit = evidence.mean(target)
    left, whole = (_spread(evidence, values)[1] for values in (evidence.mean(target - mean), fit))
    doubt = np.minimum(1, (left / whole) ** 2)
    surprise, fit = _standardised(evidence, surprise), _standardised(evidence, fit)
    return (1 - doubt) * surprise + doubt * fit, doubt


def _standardised(evidence: Evidence, scores: Scores) -> Scores:
    centre, deviation = _spread(evidence, scores)
    return (scores - centre) / deviation


def _spread(evidence: Evidence, scores: Scores) -> tuple[Scores, Scores]:
    """For each record, the mean and the deviation among the non-members of the other folds."""
    cohort = evidence.passes.cohort
    known = cohort.non_members & ~np.isnan(scores)
    samples = [scores[known & (cohort.folds != fold)] for fold in range(FOLDS)]
    found = np.array([(s.mean(), s.std() or 1) if len(s) else (0, 1) for s in samples])
    return found[cohort.folds, 0], found[cohort.folds, 1]
