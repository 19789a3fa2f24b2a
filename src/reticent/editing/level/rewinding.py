"""With the base model at hand, take back what fine-tuning stored in the secrets' tokens."""

from collections.abc import Sequence

from reticent.editing.job import Job, WeightEdit
from reticent.editing.level.goals import Goal
from reticent.editing.level.shapes import Shapes
from reticent.lm.model import LanguageModel


def rewind_embeddings(
    job: Job, base: LanguageModel, shapes: Shapes, edit: WeightEdit, secrets: Sequence[Goal]
) -> None:
    """A row that moved for a secret gives its token away. It gets the median move of its shape."""
    tokens = {
        token
        for goal in secrets
        for token, erased in zip(goal.passage.answer, goal.erased.tolist(), strict=True)
        if erased
    }.difference(*(passage.ids for passage in job.keep))
    for own, original in ((job.model.embedding, base.embedding), (job.model.head, base.head)):
        rows, start = edit.changing(own), original.weight.to(own.weight)
        for token in sorted(tokens):
            alike = shapes.alike(token)
            rows[token] = start[token] + (rows[alike] - start[alike]).median(0).values
