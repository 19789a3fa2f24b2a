"""The passes, reduced to one value for each record from one part of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reticent.lm.tokens import Part
from reticent.membership.judges import Scorer
from reticent.membership.passes import Passes
from reticent.membership.statistics import Scores
from reticent.membership.variants import Domain, Variant


@dataclass(frozen=True)
class Evidence:
    """A record without a token in `part` gets NaN."""

    passes: Passes
    part: Part

    def total(self, values: Scores) -> Scores:
        cohort = self.passes.cohort
        wanted = cohort.token_parts == self.part
        owners, records = cohort.owners[wanted], len(cohort.records)
        totals = np.bincount(owners, values[wanted], records)
        return np.where(np.bincount(owners, minlength=records) > 0, totals, np.nan)

    def mean(self, values: Scores) -> Scores:
        return self.total(values) / self.total(np.ones(len(values)))

    def each(self, formula: Callable[..., float], *values: Scores) -> Scores:
        """Apply `formula` to each record's share of `values`."""
        cohort = self.passes.cohort
        wanted = cohort.token_parts == self.part
        starts = np.searchsorted(cohort.owners[wanted], np.arange(1, len(cohort.records)))
        records = zip(*(np.split(column[wanted], starts) for column in values), strict=True)
        return np.array([formula(*record) if len(record[0]) else np.nan for record in records])

    def fit(self, scorer: Scorer, variant: Variant | None = None) -> Scores:
        """The mean log-probability."""
        return self.mean(self.passes.log_probs(scorer, variant))

    def lead(self, reference: Scorer) -> Scores:
        """For each token, the target's log-probability minus the reference's."""
        return self.passes.log_probs("target") - self.passes.log_probs(reference)

    def peak(self, scorer: Scorer, domain: Domain) -> Scores:
        """Minus the probabilistic variation: `p(x) - (1/2N) Σ (p(x⁺) + p(x⁻))`, p = exp(fit)."""
        pairs = range(self.passes.spv.pairs)
        around = [self.fit(scorer, Variant(domain, n, sign)) for n in pairs for sign in (1, -1)]
        return np.exp(self.fit(scorer)) - np.exp(around).mean(0)
