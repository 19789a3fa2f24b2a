"""How far fine-tuning has lifted the records' likelihood, beyond what it does for unseen ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reticent.editing.forgetting.directions import Matrices, without
from reticent.editing.forgetting.sample import Sample
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, score_answers

Values = NDArray[np.float64]
SOFTNESS = 1.5  # median errors at which a token's lift levels off
WATCHED, CONTROLS = 200, 25  # forgotten and unseen records on which a step is tried


class Lift:
    """A token counts as `tanh(error / scale)`, where the error is that of guessing its
    log-probability from the one before fine-tuning. Fine-tuning lifts a few tokens of every
    record, such as a template's, by many nats, and they would drown the rest."""

    def __init__(self, model: LanguageModel, changes: Matrices, sample: Sample) -> None:
        forgotten, kept, unseen = sample.groups
        self._model = model
        self._passages = [sample.passages(group) for group in (forgotten[:WATCHED], kept, unseen)]
        with without(model, changes):
            self._starts = [self._log_probs(group) for group in self._passages]
        nows = [self._log_probs(group) for group in self._passages]
        x, y = np.concatenate(self._starts[-1]), np.concatenate(nows[-1])
        self._guess = np.polynomial.Polynomial.fit(x, y, 2)
        self._scale = SOFTNESS * float(np.median(np.abs(y - self._guess(x)))) + 1e-6
        self._forgotten, others, self._unseen = map(self._of, self._starts, nows)
        members = np.concatenate([self._forgotten, others])
        self.members = float(members.mean() - self._unseen.mean())
        self.error = float(self._unseen.std() * (1 / len(members) + 1 / len(unseen)) ** 0.5)

    def fall(self, *steps: Matrices) -> float:
        """Of the forgotten records' lift, when `steps` are taken back."""
        with without(self._model, *steps):
            own = self._of(self._starts[0], self._log_probs(self._passages[0]))
            controls = self._log_probs(self._passages[-1][:CONTROLS])
        others = self._of(self._starts[-1][:CONTROLS], controls)
        return float((self._forgotten - own).mean() - (self._unseen[:CONTROLS] - others).mean())

    def _log_probs(self, passages: Sequence[Passage]) -> list[Values]:
        return [own.double().numpy() for own, _ in score_answers(self._model, passages)]

    def _of(self, starts: Sequence[Values], nows: Sequence[Values]) -> Values:
        errors = (y - self._guess(x) for x, y in zip(starts, nows, strict=True))
        return np.array([np.tanh(error / self._scale).mean() for error in errors])
