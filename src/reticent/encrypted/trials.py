"""Training the plaintext twin. Nothing is encrypted, and no server is contacted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from reticent.encrypted.converted import Converted
from reticent.encrypted.lessons import Lesson, refusal
from reticent.encrypted.model.embedding import Framed, Pieces
from reticent.encrypted.model.running import in_batches, tensors
from reticent.encrypted.predictions import Prediction, of_twin
from reticent.encrypted.stored import Stored
from reticent.encrypted.training.course import Course
from reticent.encrypted.training.quotes import Order
from reticent.encrypted.training.targets import Coding
from reticent.encrypted.training.twin import TwinRun
from reticent.errors import InputError
from reticent.progress import Progress

# The server's tallies overstate the largest value, so a run must keep clear of each limit.
SAFE_SHARE = 0.75


class _Saved(Stored):
    model: str
    order: Order
    coding: Coding
    weights: list[float]


@dataclass(frozen=True)
class Trial:
    converted: Converted
    order: Order
    coding: Coding
    twin: TwinRun
    losses: dict[int, float] = field(default_factory=dict)  # by the last step of each window
    ranges: dict[str, float] = field(default_factory=dict)  # the largest share used of each

    @classmethod
    def run(
        cls, converted: Converted, lesson: Lesson, progress: Progress, steps: int | None = None
    ) -> "Trial":
        trial = cls._begun(converted, lesson.order, lesson.coding)
        trial.learn(lesson, progress, steps)
        return trial

    def learn(self, lesson: Lesson, progress: Progress, steps: int | None = None) -> None:
        """Refuses settings that leave a range. `steps` cuts the run short."""
        order, embedder, losses = self.order, self.converted.embedder, []
        ends = {window[-1]: len(window) for window in order.windows}
        for step in progress.track("Simulating", range(min(order.steps, steps or order.steps))):
            batch = lesson.batches[step % order.batches]
            texts = tensors(embedder, embedder.frame([lesson.rows[i] for i in batch]))
            loss, used = self.twin.step(*texts, torch.from_numpy(lesson.targets[batch]))
            for name, share in zip(self.twin.course.tallied, used.tolist(), strict=True):
                self.ranges[name] = max(share, self.ranges.get(name, 0))
                if not share <= SAFE_SHARE:
                    untrained = TwinRun(self.twin.course).predict(*texts)[1].amax(1)
                    if untrained.max() > SAFE_SHARE:
                        cause = "it leaves the model's ranges even before training. Remove it."
                        raise lesson.examples.rows[batch[untrained.argmax()]].error(cause)
                    raise InputError(f"Simulated: {refusal(name, range(step, step + 1), order)}")
            losses.append(loss)
            if step in ends:
                self.losses[step + 1] = round(sum(losses[-ends[step] :]) / ends[step], 3)

    def outputs(self, rows: Sequence[Pieces]) -> tuple[torch.Tensor, torch.Tensor]:
        """And the share of each range that was used, with a row for each text."""
        embedder, count = self.converted.embedder, self.order.outputs

        def run(framed: Framed) -> torch.Tensor:
            return torch.column_stack(self.twin.predict(*tensors(embedder, framed)))

        both = in_batches(run, embedder, rows)
        return both[:, :count], both[:, count:]

    def predict(self, rows: Sequence[Pieces]) -> list[Prediction]:
        outputs, used = self.outputs(rows)
        names = [name for name, _ in self.twin.course.ranges]
        return of_twin(outputs.numpy(), used.numpy() <= 1, names, self.coding.read)

    def save(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        model, weights = self.converted.fingerprint, self.twin.stored.tolist()
        _Saved(model=model, order=self.order, coding=self.coding, weights=weights).write(path)

    @classmethod
    def load(cls, converted: Converted, path: Path) -> "Trial":
        if not path.is_file() or (saved := _Saved.read(path)).model != converted.fingerprint:
            raise InputError(
                f"This model has no simulated adapter named {path.stem} in {path.parent}. "
                "Make one with `reticent encrypted train --simulate`."
            )
        trial = cls._begun(converted, saved.order, saved.coding)
        trial.twin.stored = torch.tensor(saved.weights)
        return trial

    @classmethod
    def _begun(cls, converted: Converted, order: Order, coding: Coding) -> "Trial":
        course = Course(converted.model, converted.embedder.max_tokens, order.outputs, order)
        return cls(converted, order, coding, TwinRun(course))
