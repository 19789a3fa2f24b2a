"""The level at which each step runs, and the places where its result is bootstrapped."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reticent.ckks import BOOTSTRAP_LEVEL
from reticent.encrypted.packing.tape import Step


@dataclass(frozen=True)
class Schedule:
    levels: Mapping[Step, int]  # of each result, before any bootstrap
    refreshed: frozenset[Step]


def depth_of(steps: Sequence[Step]) -> int:
    """The levels that it takes without bootstrapping."""
    return max(_latest_levels(steps, frozenset()).values())


def readers(steps: Sequence[Step]) -> Counter[Step]:
    return Counter(source for step in steps for source in step.inputs)


def schedule(steps: Sequence[Step], top_level: int, last_level: int = 0) -> Schedule:
    """Every step runs as low as its readers allow, since each level costs time and memory."""
    remaining, shared = _latest_levels(steps, frozenset(), last_level), readers(steps)
    floors = {step: min(BOOTSTRAP_LEVEL, level) for step, level in remaining.items()}
    floors[steps[-1]] = last_level
    refreshed: set[Step] = set()
    while path := _starved_path(steps, top_level, floors, refreshed):
        # Only the residual stream has several readers. It is narrow, and serves them all.
        refreshed.add(next((step for step in path if shared[step] > 1), path[0]))
    return Schedule(_latest_levels(steps, frozenset(refreshed), last_level), frozenset(refreshed))


def _latest_levels(
    steps: Sequence[Step], refreshed: frozenset[Step], last_level: int = 0
) -> dict[Step, int]:
    levels = dict.fromkeys(steps, 0) | {steps[-1]: last_level}
    for step in reversed(steps):
        if step in refreshed:
            levels[step] = BOOTSTRAP_LEVEL
        for source in step.inputs:
            levels[source] = max(levels[source], levels[step] + step.depth)
    return levels


def _starved_path(
    steps: Sequence[Step], top_level: int, floors: Mapping[Step, int], refreshed: set[Step]
) -> list[Step]:
    """What leads to the first step that would end too low to go on, latest first."""
    highest: dict[Step, int] = {}

    def lowest_input(step: Step) -> Step:
        return min(step.inputs, key=highest.__getitem__)

    for step in steps:
        level = highest[lowest_input(step)] - step.depth if step.inputs else top_level
        if level < floors[step]:
            path = [lowest_input(step)]
            while highest[lowest_input(path[-1])] < top_level:
                path.append(lowest_input(path[-1]))
            return path
        highest[step] = top_level if step in refreshed else level
    return []
