"""Fine-tuning, for reference models and the demo."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor

from reticent.lm.batches import Batch, Ids, by_length
from reticent.lm.head import Head
from reticent.lm.model import LanguageModel
from reticent.lm.seeding import borrowed_global_generator
from reticent.progress import SILENT, Progress

CPU_STEP_TOKENS = 320  # splits a step's sequences by length, which saves padding

Descend = Callable[[list[int], Batch, float], None]
"""Takes some sequences' indices, their batch and a weight; adds the weighted loss's gradient."""


@dataclass(frozen=True)
class Recipe:
    """LoRA under Adam, at a learning rate that falls linearly to zero over the second half."""

    epochs: int = 2
    learning_rate: float = 1e-3
    batch_size: int = 8
    rank: int = 8
    alpha: float = 16
    modules: str | tuple[str, ...] = "all-linear"


def fine_tune(
    model: LanguageModel,
    sequences: Sequence[Ids],
    recipe: Recipe,
    generator: torch.Generator,
    progress: Progress = SILENT,
    stage: str = "Fine-tuning",
    descend: Descend | None = None,
) -> PeftModel:
    """Add an adapter to `model` and train it. Merge, unload or save it through the result.

    The loss is that of the sequences' own tokens, unless `descend` gives another.
    """
    descend = descend or _on_own_tokens(model)
    adapted = add_adapter(model, recipe, generator)
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, recipe.learning_rate, fused=True)
    steps = [
        step.tolist()
        for _ in range(recipe.epochs)
        for step in torch.randperm(len(sequences), generator=generator).split(recipe.batch_size)
    ]
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1.0, 2 * (1 - step / len(steps)))
    )
    tokens = CPU_STEP_TOKENS if model.device.type == "cpu" else None
    for step in progress.track(stage, steps):
        chosen = [sequences[index] for index in step]
        weight = 1 / sum(len(ids) - 1 for ids in chosen)
        for group in by_length(chosen, model.device, tokens):
            batch = Batch.of([chosen[i] for i in group], model.device)
            with torch.enable_grad():
                descend([step[i] for i in group], batch, weight)
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(weights, 1.0)):
            raise FloatingPointError("Fine-tuning diverged.")
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return adapted.requires_grad_(False)


def _on_own_tokens(model: LanguageModel) -> Descend:
    head = Head(model)

    def descend(indices: list[int], batch: Batch, weight: float) -> None:
        backpropagate(model, head, batch, -weight)

    return descend


def add_adapter(model: LanguageModel, recipe: Recipe, generator: torch.Generator) -> PeftModel:
    """Put a fresh LoRA adapter, which changes no output yet, into `model`."""
    modules = recipe.modules if isinstance(recipe.modules, str) else list(recipe.modules)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe.rank,
        lora_alpha=recipe.alpha,  # type: ignore[arg-type]
        target_modules=modules,
    )
    with borrowed_global_generator(generator, model.device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it itself for GPT-2
        adapted = get_peft_model(model.network, config)
    assert isinstance(adapted, PeftModel)
    return adapted.eval()


def backpropagate(model: LanguageModel, head: Head, batch: Batch, scale: float | Tensor) -> Tensor:
    """Accumulate the gradient of `Σ scale · log p(token)`, and return the log-probabilities.

    `scale` is one number, or one for each of `batch.targets`. The head gets no gradient.
    """
    with torch.enable_grad():
        hidden = model.states(batch)
    log_probs, gradient = head.gradient(hidden, batch.targets)
    hidden.backward((gradient * torch.as_tensor(scale).to(gradient).reshape(-1, 1)).to(hidden))
    return log_probs
