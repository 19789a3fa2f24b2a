"""Checks that two files can't be told apart without the fine-tuned model.

If they can, an attack's AUC may measure that difference and not a leak.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from reticent.membership.statistics import LEVEL, Estimate, Scores, auc

WORD_FOLDS = 5
# Under cross-validation each pair of records counts twice, once in each role, which doubles the
# variance of a linear classifier's AUC.
CROSS_VALIDATION_SPREAD = 2**0.5


@dataclass(frozen=True)
class Check:
    name: str
    auc: Estimate
    differs: bool


def compare(
    sequences: Sequence[Sequence[int]],
    first: NDArray[np.bool_],
    second: NDArray[np.bool_],
    base_log_probs: Scores | None,
) -> list[Check]:
    """Try to tell the records marked `first` from those marked `second`."""
    chosen = first | second
    labels = first[chosen]
    kept = list(compress(sequences, chosen))
    blind = {"length": np.array([len(ids) for ids in kept], float)}
    if base_log_probs is not None:
        blind["base model"] = base_log_probs[chosen]
    if min(first.sum(), second.sum()) >= WORD_FOLDS:
        blind["bag of words"] = _word_scores(kept, labels)
    checks = []
    for name, scores in blind.items():
        p_value = stats.mannwhitneyu(scores[labels], scores[~labels]).pvalue
        area = auc(scores[labels], scores[~labels])
        z = stats.norm.isf(p_value / 2)
        if name == "bag of words":  # a classifier that does worse than chance has found nothing
            z = z / CROSS_VALIDATION_SPREAD if area.value > 0.5 else 0.0
        checks.append(Check(name, area, bool(2 * stats.norm.sf(z) < LEVEL / len(blind))))
    return checks


def explains(checks: Sequence[Check], attack_auc: float) -> bool:
    """Whether a real difference gets at least half as far from chance as the attack does."""
    return any(c.differs and abs(c.auc.value - 0.5) >= abs(attack_auc - 0.5) / 2 for c in checks)


def _word_scores(sequences: Sequence[Sequence[int]], labels: NDArray[np.bool_]) -> Scores:
    # Slow to import, and `erase` needs none of it.
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    counter = HashingVectorizer(
        analyzer=lambda ids: map(str, ids), n_features=2**16, alternate_sign=False, norm=None
    )
    words = TfidfTransformer(sublinear_tf=True).fit_transform(counter.transform(sequences))
    words = words[:, np.unique(words.indices)]  # the solver is dense in the columns
    classifier = LogisticRegression(class_weight="balanced", max_iter=300)
    folds = StratifiedKFold(WORD_FOLDS)
    return cross_val_predict(classifier, words, labels, cv=folds, method="decision_function")
