"""The softmax over the vocabulary, a slice at a time, so that memory stays small."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from reticent.lm.model import LanguageModel

CPU_SLICE = 1024  # a batch's logits for this many tokens stay in the cache
GPU_SLICE = 16384
TOP_SLICE = 8192  # a search for the largest is slow on short rows


class Prediction(NamedTuple):
    """One value per token; p is the model's distribution at its position."""

    log_prob: Tensor  # of the true token
    best: Tensor  # max log p
    mean: Tensor  # E_p[log p]
    spread: Tensor  # the standard deviation of log p under p


class Head:
    """A frozen copy of a model's output layer.

    GPT-2's logits lie near -100, where bfloat16 steps by 0.5. Subtracting the mean row leaves the
    softmax as it is and brings them near 0. The true token's logit is always taken in float32.
    """

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.weight = model.head.weight.detach()
        self.bias = None if model.head.bias is None else model.head.bias.detach().float()
        self.width = CPU_SLICE if self.weight.device.type == "cpu" else GPU_SLICE
        self.centre = torch.zeros_like(self.weight[0], dtype=torch.float32)
        self.rows = self.weight
        if model.half or self.weight.dtype != torch.float32:
            if not model.softcap:
                self.centre = self.weight.mean(0, dtype=torch.float32)
            self.rows = torch.cat(
                [(rows - self.centre).bfloat16() for rows in self.weight.split(self.width)]
            )

    def logits(self, hidden: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Float32 logits of the tokens from `start` to `stop`, up to a constant per position."""
        logits = linear(hidden.to(self.rows), self.rows[start:stop]).float()
        return self.model.capped(logits if self.bias is None else logits + self.bias[start:stop])

    def predict(self, hidden: Tensor, targets: Tensor, *, moments: bool = False) -> Prediction:
        """`mean` and `spread` cost four more passes; they are zero unless `moments` is set."""
        true, parts = self._sliced(hidden, targets)
        slices = []
        for logits in parts:
            peak = logits.amax(1)
            logits -= peak[:, None]
            mass = logits.exp() if moments else logits.exp_()
            total = mass.sum(1)
            first = second = torch.zeros_like(total)
            if moments:
                first, second = mass.mul_(logits).sum(1), mass.mul_(logits).sum(1)
            slices.append(torch.stack([peak, total, first, second]))
        peak, total, first, second = torch.stack(slices, 1).double()
        normaliser = (peak + total.log()).logsumexp(0)
        shift = peak - normaliser  # log p = a slice's shifted logit + this
        mean = spread = torch.zeros_like(normaliser)
        if moments:
            mean = (shift.exp() * (first + shift * total)).sum(0)
            square = (shift.exp() * (second + 2 * shift * first + shift**2 * total)).sum(0)
            spread = (square - mean**2).clamp(min=0).sqrt()
        return Prediction(*torch.stack([true - normaliser, shift.amax(0), mean, spread]).float())

    def gradient(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The true tokens' log-probabilities, and their gradients `W[y] - E_p[W]` at `hidden`."""
        true, parts = self._sliced(hidden.detach(), targets)
        expected, total, peak = true.new_zeros(hidden.shape), torch.zeros_like(true), true
        for logits, rows in zip(parts, self.rows.split(self.width), strict=True):
            slope = self._cap_slope(logits)
            previous, peak = peak, torch.maximum(peak, logits.amax(1))
            mass = logits.sub_(peak[:, None]).exp_()
            decay = (previous - peak).exp()
            total = total * decay + mass.sum(1)
            if slope is not None:
                mass *= slope
            expected.mul_(decay[:, None])
            expected += mass.to(rows) @ rows
        own = self.weight[targets.to(true.device)] - self.centre
        if (slope := self._cap_slope(true)) is not None:
            own = own * slope[:, None]
        return true - peak - total.log(), (own - expected / total[:, None]).to(hidden.device)

    def likeliest(self, hidden: Tensor, count: int) -> Tensor:
        """The `count` most likely tokens at each position."""
        starts = range(0, len(self.rows), TOP_SLICE)
        slices = (self.logits(hidden, start, start + TOP_SLICE) for start in starts)
        tops = [logits.topk(min(count, logits.shape[1])) for logits in slices]
        tokens = torch.cat([top.indices + at for top, at in zip(tops, starts, strict=True)], 1)
        return tokens.gather(1, torch.cat([top.values for top in tops], 1).topk(count).indices)

    def chosen_logits(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """Exact, differentiable logits of a few `tokens` for each position."""
        tokens = tokens.to(self.centre.device)
        rows = self.weight[tokens] - self.centre
        logits = (rows @ hidden.to(self.centre)[:, :, None])[:, :, 0]
        return self.model.capped(logits if self.bias is None else logits + self.bias[tokens])

    def _sliced(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Iterator[Tensor]]:
        """The targets' exact logits; and all logits, a slice at a time, with those put in."""
        targets = targets.to(self.centre.device)[:, None]
        true, hidden = self.chosen_logits(hidden, targets), hidden.to(self.rows)

        def part(start: int) -> Tensor:
            logits = self.logits(hidden, start, start + self.width)
            place = (targets - start).clamp(0, logits.shape[1] - 1)
            inside = place == targets - start
            return logits.scatter_(1, place, true.where(inside, logits.gather(1, place)))

        return true[:, 0], map(part, range(0, len(self.rows), self.width))

    def _cap_slope(self, capped: Tensor) -> Tensor | None:
        return 1 - (capped / self.model.softcap) ** 2 if self.model.softcap else None
