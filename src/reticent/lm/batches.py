"""Batches of similar length, so that little of the work goes to padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Ids = Sequence[int]

CPU_TOKENS = 768  # enough for full-speed matrix products; more only falls out of the cache
GPU_TOKENS = 8192
CHUNK_TOKENS = (2 * CPU_TOKENS, 2**16)


@dataclass(frozen=True)
class Batch:
    """Sequences padded on the right, ready to predict each token from those before it."""

    inputs: Tensor  # (sequences, longest - 1)
    real: Tensor  # like `inputs`: where there is a token to predict
    targets: Tensor  # those tokens, sequence after sequence

    @classmethod
    def of(cls, sequences: Sequence[Ids], device: torch.device) -> "Batch":
        rows = [torch.as_tensor(ids) for ids in sequences]
        padded = pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
        real = padded[:, 1:] >= 0
        return cls(padded[:, :-1].clamp(min=0), real, padded[:, 1:][real])


def in_chunks(sequences: Sequence[Ids]) -> list[list[int]]:
    """Indices in units of work, which are cached and dealt to ranks: 16, unless tiny or huge."""
    tokens = min(max(sum(map(len, sequences)) // 16, CHUNK_TOKENS[0]), CHUNK_TOKENS[1])
    return by_length(sequences, torch.device("cpu"), tokens)


def by_length(
    sequences: Sequence[Ids], device: torch.device, tokens: int | None = None
) -> list[list[int]]:
    """Indices in groups of at most `tokens` padded tokens. The longest go first, to fail early."""
    tokens = tokens or (CPU_TOKENS if device.type == "cpu" else GPU_TOKENS)
    groups: list[list[int]] = []
    for index in sorted(range(len(sequences)), key=lambda index: -len(sequences[index])):
        if not groups or (len(groups[-1]) + 1) * len(sequences[groups[-1][0]]) > tokens:
            groups.append([])
        groups[-1].append(index)
    return groups
