"""Continue many prompts at once."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from reticent.lm.batches import Ids
from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.head import Head
from reticent.lm.model import LanguageModel
from reticent.progress import SILENT, Progress

CPU_SEQUENCES = 64
GPU_SEQUENCES = 256
CACHED_TOKENS = 32768  # bounds the memory of the attention cache


@torch.no_grad()
def sample(
    model: LanguageModel | RemoteModel,
    prompts: Sequence[Ids],
    new_tokens: int | Sequence[int],
    generator: torch.Generator | None,
    *,
    temperature: float = 1.0,
    progress: Progress = SILENT,
    stage: str = "Sampling",
) -> list[list[int]]:
    """Each prompt's continuation, which ends early after an end token.

    `generator` is a CPU generator; without one, decoding is greedy. The model's own generation
    settings are ignored, so the samples follow its true distribution.
    """
    limits = [new_tokens] * len(prompts) if isinstance(new_tokens, int) else new_tokens
    if isinstance(model, RemoteModel):
        assert temperature == 1
        return model.write(prompts, limits, generator, progress, stage)
    order = sorted(range(len(prompts)), key=lambda index: -limits[index])
    longest = max(map(len, prompts)) + max(limits)
    most = CPU_SEQUENCES if model.device.type == "cpu" else GPU_SEQUENCES
    size = max(1, min(most, CACHED_TOKENS // longest))
    head = Head(model)
    continuations: list[list[int]] = [[] for _ in prompts]
    for start in progress.track(stage, range(0, len(order), size)):
        active = [index for index in order[start : start + size] if limits[index] > 0]
        if not active:
            continue
        rows = [torch.as_tensor(prompts[index]) for index in active]
        ids = pad_sequence(rows, True, -1, "left").to(model.device)
        mask = (ids >= 0).long()
        cache = DynamicCache(config=model.network.config)
        while active:
            hidden = model.hidden(
                input_ids=ids.clamp(min=0),
                attention_mask=mask,
                position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :],
                cache=cache,
            )
            logits = head.logits(hidden[:, -1], stop=len(model.tokenizer))
            tokens = draw(logits / temperature, generator)
            going = []
            for row, (index, token) in enumerate(zip(active, tokens.tolist(), strict=True)):
                continuations[index].append(token)
                ended = token == model.tokenizer.eos_token_id
                if not ended and len(continuations[index]) < limits[index]:
                    going.append(row)
            kept = torch.tensor(going, dtype=torch.long, device=model.device)
            if 0 < len(going) < len(active):
                cache.batch_select_indices(kept)
            active = [active[row] for row in going]
            ids = tokens.to(model.device)[kept, None]
            mask = torch.cat([mask[kept], torch.ones_like(ids)], 1)
    return continuations


def draw(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """Invert the cumulative distribution: one random number a row, on whatever device."""
    if generator is None:
        return logits.argmax(1)
    cumulative = logits.softmax(1).cumsum(1)
    uniform = torch.rand(len(logits), 1, generator=generator).to(logits.device)
    return torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]
