"""Where to bootstrap, and the level of every operation.

Bootstrapping whatever runs out of levels would mostly hit wide values, at many times the cost of
a narrow one just before. So simulated annealing chooses values to bootstrap early. Each
operation then runs as low as its readers allow, since every level costs time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reticent.ckks import BOOTSTRAP_LEVEL
from reticent.ckks.ring.modular import kernel

Wholes = NDArray[np.int64]
Costs = NDArray[np.float64]
_TRIES = 150  # for each node
_MOST_TRIES = 100_000
_NEAR = 12  # nodes


class Problem(NamedTuple):
    """An entry for each node, inputs before their readers."""

    starts: Wholes  # its inputs are sources[starts[i] : starts[i + 1]]
    sources: Wholes
    depths: Wholes
    given: Wholes  # the level of an input; else -1
    wanted: Wholes  # the level at which an output is needed; else 0
    work: Costs  # seconds for each level at which it runs
    refresh: Costs  # seconds
    top: int


class Placement(NamedTuple):
    refreshed: NDArray[np.bool_]
    levels: Wholes  # at which each takes its inputs
    needed: Wholes  # at which its readers take it


def place(problem: Problem) -> Placement:
    count = len(problem.depths)
    placement = Placement(np.zeros(count, np.bool_), *np.zeros((2, count), np.int64))
    _settle(problem, placement)
    floors = np.minimum(placement.needed, BOOTSTRAP_LEVEL)
    draws = np.random.default_rng(0).random((min(_TRIES * count, _MOST_TRIES), 4))
    _anneal(problem, floors, draws, placement)
    return placement


@kernel
def _settle(problem: Problem, out: Placement) -> float:
    """The lowest levels for these bootstraps, and the cost."""
    out.needed[:] = problem.wanted
    cost = 0.0
    for node in range(len(problem.depths) - 1, -1, -1):
        ends_at = BOOTSTRAP_LEVEL if out.refreshed[node] else out.needed[node]
        level = ends_at + problem.depths[node]
        out.levels[node] = level
        cost += problem.work[node] * (level + 1) + problem.refresh[node] * out.refreshed[node]
        for source in problem.sources[problem.starts[node] : problem.starts[node + 1]]:
            out.needed[source] = max(out.needed[source], level)
    return cost


@kernel
def _complete(problem: Problem, floors: Wholes, early: NDArray[np.bool_], out: Placement) -> float:
    """Add to the early bootstraps those without which a value would sink too low."""
    highest = out.needed
    for node in range(len(problem.depths)):
        level = problem.given[node] if problem.given[node] >= 0 else problem.top
        for source in problem.sources[problem.starts[node] : problem.starts[node + 1]]:
            if highest[source] - problem.depths[node] < floors[node]:
                out.refreshed[source], highest[source] = True, problem.top
            level = min(level, highest[source] - problem.depths[node])
        out.refreshed[node] = early[node] or level < problem.wanted[node]
        highest[node] = problem.top if out.refreshed[node] else level
    return _settle(problem, out)


@kernel
def _anneal(problem: Problem, floors: Wholes, draws: Costs, out: Placement) -> None:
    count = len(floors)
    early = np.zeros(count, np.bool_)
    best, cost = early.copy(), _complete(problem, floors, early, out)
    least, current, unit = cost, out.refreshed.copy(), problem.refresh.min()
    for index, (kind, one, other, luck) in enumerate(draws):
        trial, chosen = early.copy(), np.flatnonzero(current)
        added = int(other * count)
        if len(chosen) and kind < 0.7:  # drop a bootstrap, or move it
            dropped = chosen[int(one * len(chosen))]
            trial[dropped] = False
            if kind < 0.5:
                added = min(max(dropped + int((2 * other - 1) * _NEAR), 0), count - 1)
        if not 0.5 <= kind < 0.6:
            trial[added] = floors[added] == BOOTSTRAP_LEVEL
        tried = _complete(problem, floors, trial, out)
        if tried - cost < -np.log(luck) * unit * 0.6 * (1 - index / len(draws)):
            early, cost, current = trial & out.refreshed, tried, out.refreshed.copy()
            if cost < least:
                best, least = early, cost
    _complete(problem, floors, best, out)
