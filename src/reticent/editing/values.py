"""The value search that ROME and MEMIT share: a vector δ to add at the subject's last token.

δ minimises `objective + 0.0625 KL + 0.5 |δ| / |v₀|²`, where the KL divergence is the drift of the
prediction after "{subject} is a", and v₀ is the vector that δ is added to.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from reticent.editing.job import Job
from reticent.editing.objectives import EMPTY_RESPONSE, Objective
from reticent.extraction.controls import decoy
from reticent.files.facts import Fact
from reticent.lm.lens import late_layers
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, Style
from reticent.lm.replay import Replay

KL_WEIGHT = 0.0625
DECAY = 0.5
PREFIX_TOKENS = (5, 10)


@dataclass(frozen=True)
class Search:
    """The defaults are those of the original ROME."""

    objective: Objective
    prefixes: int = 20
    steps: int = 20
    learning_rate: float = 0.5
    layer: int | None = None  # None chooses it by measuring


def contexts(job: Job, fact: Fact, search: Search) -> list[Passage]:
    """The prompt, bare and behind sampled prefixes; last comes the passage whose drift counts."""
    tokenizer, objective = job.model.tokenizer, search.objective
    if objective.answer == "empty":
        fact = replace(fact, answer=EMPTY_RESPONSE)
    elif objective.answer == "false":
        made_up = decoy(tokenizer, fact, job.rng("false answer", fact.row))
        fact = replace(fact, answer=fact.false_answer or made_up.answer)
    templates = [fact.template]
    for number, text in enumerate(job.text[: search.prefixes]):
        templates.append(job.behind(text, PREFIX_TOKENS[number % 2], fact.template))
    if objective.paraphrases:
        templates += job.wordings[fact.row]
    essence = job.passage(replace(fact, template=("", " is a")), Style.TEXT)
    return [
        *(job.passage(replace(fact, template=template)) for template in templates),
        replace(essence, answer=essence.answer[:1]),
    ]


def search_value(
    model: LanguageModel,
    passages: list[Passage],
    run: Callable[[Tensor], dict[int, Tensor]],
    origin: Tensor,
    clamp: float,
    search: Search,
) -> Tensor:
    """δ, no longer than `clamp` times `origin`. `run` is `Replay.run` for the `passages`."""
    tokens = torch.tensor([t for p in passages[:-1] for t in p.answer], device=model.device)
    delta = torch.zeros_like(origin, requires_grad=True)
    optimiser = torch.optim.Adam([delta], search.learning_rate)
    read = late_layers(model) if search.objective.lens else [len(model.blocks) - 1]
    size, essence = origin.norm(), None
    for _ in range(search.steps):
        with torch.enable_grad():
            outputs = run(delta)
            states = torch.stack([outputs[layer] for layer in read if layer in outputs])
            log_probs = model.logits(model.final_norm(states)).log_softmax(2)
            drifted = log_probs[-1, -1]
            essence = drifted.detach() if essence is None else essence
            loss = (
                search.objective.loss(log_probs[:, :-1], tokens)
                + KL_WEIGHT * kl_div(drifted, essence, reduction="sum", log_target=True)
                + DECAY * (delta.norm() / size**2).to(model.device)
            )
            optimiser.zero_grad()
            loss.backward()
        optimiser.step()
        delta.data *= (clamp * size / delta.data.norm()).clamp(max=1)
    return delta.detach()


def replayed(job: Job, fact: Fact, search: Search, layer: int) -> tuple[list[Passage], Replay]:
    passages = contexts(job, fact, search)
    return passages, Replay(job.model, passages, layer)
