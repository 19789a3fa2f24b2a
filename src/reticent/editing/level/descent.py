"""Steps that take many passages to their goals at once, at the least cost to all else.

Each passage has a distance r from its goal, whose gradient at a site is `J = Σ g kᵀ` over its
tokens. The cheapest change that brings every distance to zero, to first order, is
`-S⁻¹ (Σ α J) C⁻¹`, where α solves one linear equation for each passage. So each gets a step of its
own length, and the step allows for what they do to one another.
"""

from collections import defaultdict

import torch
from torch import Tensor

from reticent.editing.job import WeightEdit
from reticent.editing.level.metric import Metric
from reticent.editing.sites import Site, Trace
from reticent.lm.model import LanguageModel

CLOSE_ENOUGH = 0.3  # nats
LONGEST_STEP = 6.0  # nats; further out, the first order is no guide
# Added to the equations' diagonal, as a share of its median in the first step. It holds back a
# passage that the sites hardly affect, which would otherwise get a huge change.
RIDGE = 0.02


class Descent:
    def __init__(self, model: LanguageModel, metrics: dict[Site, Metric]) -> None:
        self.metrics, self.edit = metrics, WeightEdit(model)
        self.ridge = 0.0
        self._clear()

    def add(self, trace: Trace, distances: Tensor, where: Tensor, answers: Tensor) -> None:
        """Take a batch's rows into the next step, but for those that are at their goals.

        Only the tokens in `where` count; else the easiest way to hide an answer would be to hide
        it from every prompt. `answers` gives each row's place in `Metric.usual`.
        """
        far = distances.detach() > CLOSE_ENOUGH
        if not far.any():
            return
        where = where & far[:, None]
        rows = where.nonzero()[:, 0]
        self.owners.append(sum(map(len, self.distances)) + far.cumsum(0)[rows] - 1)
        self.distances.append(distances.detach()[far])
        for site, gradient in trace.gradients(distances, far.float()).items():
            chosen, usual = where.to(gradient.device), self.metrics[site].usual
            self.keys[site].append(trace.keys[site][chosen] - usual[answers[rows].to(usual.device)])
            self.gradients[site].append(gradient[chosen])

    @torch.no_grad()
    def step(self) -> bool:
        """Whether there was anything to do."""
        if not self.distances:
            return False
        distances, owners = torch.cat(self.distances), torch.cat(self.owners)
        effects = distances.new_zeros(len(owners), len(owners))  # of each token on each
        directions = {}
        for site, metric in self.metrics.items():
            keys, gradients = torch.cat(self.keys[site]), torch.cat(self.gradients[site])
            directions[site] = left, right = gradients @ metric.outputs, keys @ metric.keys
            effects += ((gradients @ left.T) * (keys @ right.T)).to(effects)
        owning = torch.nn.functional.one_hot(owners, len(distances)).to(effects)
        equations = (owning.T @ effects @ owning).double()
        self.ridge = self.ridge or RIDGE * float(equations.diagonal().median()) + 1e-30
        equations.diagonal().mul_(1.001).add_(self.ridge)
        lengths = torch.linalg.solve(equations, distances.clamp(max=LONGEST_STEP).double())
        for site, (left, right) in directions.items():
            self.edit.add(site, -(left * lengths[owners, None].to(left)).T @ right)
        self._clear()
        return True

    def _clear(self) -> None:
        self.distances: list[Tensor] = []
        self.owners: list[Tensor] = []  # for each token, the place of its row in `distances`
        self.keys: dict[Site, list[Tensor]] = defaultdict(list)
        self.gradients: dict[Site, list[Tensor]] = defaultdict(list)
