"""Log-probabilities of many sequences in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from reticent.errors import InputError
from reticent.lm.batches import Batch, Ids, by_length
from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.hardware import has_fast_bfloat16
from reticent.lm.head import Head, Prediction
from reticent.lm.model import LanguageModel
from reticent.progress import SILENT, Progress

TOLERANCE = 0.01  # nats a token, averaged over a record


@torch.no_grad()
def score(
    model: LanguageModel | RemoteModel,
    sequences: Sequence[Ids],
    *,
    moments: bool = False,
    noise: Callable[[int], Tensor] | None = None,
    progress: Progress = SILENT,
    stage: str = "Scoring",
) -> Prediction:
    """Predict every token but each sequence's first. Sequences need two tokens or more.

    The result is flat, on the CPU and in the sequences' order; `per_sequence` splits it.
    `noise(index)` is added to the embeddings of that sequence's tokens, the last one left out.
    An endpoint gives no moments, and NaN for a token that it does not score.
    """
    if isinstance(model, RemoteModel):
        echoes = model.echo(sequences, progress, stage)
        log_prob, best = (torch.cat([one[name] for one in echoes]) for name in ("log_prob", "best"))
        return Prediction(log_prob, best, torch.zeros_like(best), torch.zeros_like(best))
    head = Head(model)
    results: dict[int, Tensor] = {}
    for group in progress.track(stage, by_length(sequences, model.device)):
        chosen = [sequences[index] for index in group]
        batch = Batch.of(chosen, model.device)
        embeddings = model.embedding(batch.inputs)
        if noise:
            embeddings[batch.real] += torch.cat([noise(index) for index in group]).to(embeddings)
        prediction = head.predict(model.states(batch, embeddings), batch.targets, moments=moments)
        values = torch.stack(prediction, 1).cpu()
        if not values.isfinite().all():
            raise InputError("The model's output is NaN or infinite, so its scores mean nothing.")
        results.update(zip(group, per_sequence(values, chosen), strict=True))
    return Prediction(*torch.cat([results[index] for index in range(len(sequences))]).T.clone())


def per_sequence(values: Tensor, sequences: Sequence[Ids]) -> tuple[Tensor, ...]:
    return values.split([len(ids) - 1 for ids in sequences])


def mean_log_probs(model: LanguageModel, sequences: Sequence[Ids]) -> Tensor:
    log_probs = per_sequence(score(model, sequences).log_prob, sequences)
    return torch.stack([values.mean() for values in log_probs])


def fastest(model: LanguageModel, probe: Sequence[Ids]) -> LanguageModel:
    """`model` in bfloat16 arithmetic, if that is fast here and scores `probe` as float32 does.

    It may not: rounding can wipe out a small adapter on weights that were stored in bfloat16.
    """
    if not has_fast_bfloat16(model.device):
        return model
    half = replace(model, half=True)
    error = (mean_log_probs(half, probe) - mean_log_probs(model, probe)).abs().mean()
    return half if error < TOLERANCE / 2 else model
