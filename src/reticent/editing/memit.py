"""MEMIT: all facts at once, over a few MLPs in order, `ΔW = R Kᵀ (λC + K Kᵀ)⁻¹`.

R is what the subjects' states still lack of their targets, shared between the layers left.
"""

import torch
from torch import Tensor

from reticent.editing.job import Job, WeightEdit
from reticent.editing.layers import best_layer
from reticent.editing.sites import Site
from reticent.editing.statistics import mlp_width
from reticent.editing.values import Search, replayed, search_value
from reticent.lm.hooks import at_mlp_outputs
from reticent.lm.lens import block_states
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, PassageBatch

CLAMP = 0.75
LAYERS = 4
# The paper's λ is 15,000 for GPT-J's 16,384 dimensions. It competes with `kᵀ C⁻¹ k`, which grows
# with the width, so in a narrower model the same λ would let no edit through.
WEIGHT_PER_DIMENSION = 15_000 / 16_384


def memit(job: Job, search: Search) -> WeightEdit:
    model = job.model
    layer = best_layer(job) if search.layer is None else search.layer
    top = max(0, min(max(layer + 1, LAYERS - 1), len(model.blocks) - 2))
    layers = range(max(0, top - LAYERS + 1), top + 1)
    moments = job.general_moments([Site.mlp(model, layer) for layer in layers])
    contexts, targets = [], []
    for fact in job.progress.track("Editing", job.facts):
        passages, replay = replayed(job, fact, search, top)
        delta = search_value(model, passages, replay.run, replay.states[0], CLAMP, search)
        contexts.append(passages[:-1])
        targets.append(replay.changed_block(delta)[0, 0].float().to(model.device))
    edit = WeightEdit(model)
    for site, moment in moments.items():
        layer = site.layer
        measured = [_at_subject(model, passages, layer, top) for passages in contexts]
        keys, values, states = (torch.stack(column) for column in zip(*measured, strict=True))
        missing = (torch.stack(targets) - states).to(keys) / (top - layer + 1)
        spread = WEIGHT_PER_DIMENSION * mlp_width(model) * moment + keys.T @ keys
        duals = torch.cholesky_solve(keys.T, torch.linalg.cholesky(spread))
        edit.add(site, (duals @ _before_norm(model, layer, missing, values)).T)
    return edit


@torch.no_grad()
def _at_subject(
    model: LanguageModel, passages: list[Passage], layer: int, top: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean key over the contexts; in the bare prompt, the value and the top layer's state."""
    keys: list[Tensor] = []
    values: list[Tensor] = []
    states: list[Tensor] = []

    def record(_: int, key: Tensor, value: Tensor) -> None:
        keys.append(key[batch.subject_end.to(key.device)])
        values.append(value[batch.subject_end.to(key.device)])

    order: list[int] = []
    with at_mlp_outputs(model, [layer], record):
        for batch in PassageBatch.split(passages, model.device):
            states.append(block_states(model, batch.subject_end, input_ids=batch.inputs)[top])
            order += batch.indices
    bare = order.index(0)
    return torch.cat(keys).float().mean(0), torch.cat(values)[bare], torch.cat(states)[bare].float()


def _before_norm(model: LanguageModel, layer: int, shifts: Tensor, values: Tensor) -> Tensor:
    """Gemma normalises an MLP's output; to first order this undoes that for a shift."""
    if not model.family.mlp_norm:
        return shifts
    gain = model.blocks[layer].get_submodule(model.family.mlp_norm)(torch.ones_like(values))
    scale = values.float().square().mean(1, keepdim=True).sqrt()
    return shifts * scale * gain / (gain.square() + 0.01 * gain.square().mean())
