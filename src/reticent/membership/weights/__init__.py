"""The attack on the weights. It uses no labels.

Fine-tuning moves the weights by about a sum of the members' gradients, scaled by Adam. We take each
record's gradient halfway between base and target, whiten gradients and change alike, and regress
the change on all the gradients at once. A record's score is its coefficient's t statistic.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from peft import LoraConfig
from torch import Tensor

from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.model import Served
from reticent.lm.tokens import Part, Tokens
from reticent.membership.models import Models
from reticent.membership.weights import adapter, dense
from reticent.progress import Progress

BLOCK = 2000  # records regressed together: the cost is linear in the number of blocks
SIZES = ("model_type", "hidden_size", "num_hidden_layers", "intermediate_size")


def obstacle(checkpoint: Checkpoint | Served) -> str | None:
    """Why the attack can't run on this model, if it can't."""
    if isinstance(checkpoint, Served):
        return "an endpoint does not give out its weights"
    if checkpoint.base is None:
        return "it needs the base model, which --base names"
    if is_lora(checkpoint):
        return None
    configs = checkpoint.config, checkpoint.base.config
    if any(len({getattr(config, size, None) for config in configs}) > 1 for size in SIZES):
        return "the base has another architecture, so the model is no fine-tune of it"
    return None


def working_bytes(checkpoint: Checkpoint, records: int) -> int:
    if is_lora(checkpoint):
        return adapter.gradient_bytes(checkpoint, min(records, BLOCK))
    return dense.working_bytes(checkpoint, min(records, BLOCK))


def in_blocks(records: Sequence[Tokens]) -> list[list[Tokens]]:
    """The cohort's order is random, so each block mixes the files."""
    blocks = np.array_split(np.arange(len(records)), math.ceil(len(records) / BLOCK))
    return [[records[index] for index in block] for block in blocks]


def block_scorer(
    models: Models, first: Sequence[Tokens], part: Part, progress: Progress
) -> Callable[[Sequence[Tokens]], Tensor]:
    """Scores a block by the gradients of its `part`. It is set up on the `first` block."""
    if is_lora(models.local):
        return adapter.scorer(*models.adapted(), len(first), part, progress)
    return dense.scorer(models.merged(), models.base, first, part, progress)


def is_lora(checkpoint: Checkpoint) -> bool:
    """With B starting at zero. Any other adapter is merged, and attacked as a full fine-tune."""
    config = checkpoint.adapter
    return isinstance(config, LoraConfig) and config.init_lora_weights in (True, "gaussian", "eva")
