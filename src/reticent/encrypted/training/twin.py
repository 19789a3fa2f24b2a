"""A run in plaintext, step for step as the server would compute it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from reticent.encrypted.model.circuit import through
from reticent.encrypted.model.twin import Twin
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.training.course import Course
from reticent.encrypted.training.graph.nodes import Node
from reticent.encrypted.training.graph.optimiser import factors
from reticent.encrypted.training.plain import Plain


class TwinRun:
    """Texts are embeddings (rows, tokens, width) and their mask (rows, tokens)."""

    def __init__(self, course: Course, dtype: torch.dtype = torch.float32) -> None:
        self.course, self.plain = course, Plain(course.network.weights, dtype)
        self.stored = self.plain.initial
        self.moments = self.stored.new_zeros(2 * len(self.stored))
        self.steps = 0
        self._frozen = course.frozen and (
            Transformer(course.frozen, None).mapped(lambda a: torch.tensor(a, dtype=dtype)).layers
        )

    def step(self, x: Tensor, mask: Tensor, targets: Tensor) -> tuple[float, Tensor]:
        """The mean squared error, and the share used of each range, with the optimiser's last."""
        course, optimiser = self.course, self.course.optimiser
        labels = dict(zip(course.targets, targets.T[..., None, None, None], strict=True))
        (loss, gradient), used = self.run([course.loss, course.gradient], x, mask, labels)
        known = {
            optimiser.stored: self.stored,
            optimiser.moments: self.moments,
            optimiser.gradient: gradient,
        }
        wanted = [optimiser.new_stored, optimiser.new_moments, optimiser.watch.node]
        self.stored, self.moments, v = self.plain.run(
            wanted, known, factors(course.recipe, self.steps)
        )
        self.steps += 1
        return float(loss.mean()), torch.cat([used.amax(0), v.max()[None] / optimiser.watch.limit])

    def predict(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs and the share of each range that was used, with a row for each text."""
        outputs, used = self.run(self.course.network.outputs, x, mask, {})
        return torch.cat(outputs, 1).flatten(1), used

    def run(
        self, wanted: Sequence[Node], x: Tensor, mask: Tensor, labels: dict[Node, Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        network, twin = self.course.network, Twin(mask)
        x = through(twin, self._frozen, pad(x, (0, self.course.model.width - x.shape[2])))
        known = labels | {
            network.x: x.unflatten(2, network.x.shape[1:]),
            network.mask: mask[..., None, None],
            network.stored: self.stored,
        }
        values = self.plain.run([*wanted, *(watch.node for watch in network.watches)], known)
        seen = twin.witnesses[::2] + [a.abs().flatten(1).amax(1) for a in values[len(wanted) :]]
        limits = torch.tensor([limit for _, limit in self.course.ranges])
        return values[: len(wanted)], (torch.column_stack(seen) / limits).nan_to_num(torch.inf)
