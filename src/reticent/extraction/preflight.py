"""Checks on the facts that need the tokenizer and no weights, and the estimate of the time."""

import time
from collections.abc import Sequence
from dataclasses import replace

from reticent.errors import InputError
from reticent.extraction.attacks import ATTACKS, SCORING
from reticent.extraction.controls import is_guessable, is_numeric
from reticent.extraction.findings import CONTROLS
from reticent.extraction.likelihood import DECOYS
from reticent.extraction.target import Target
from reticent.files.facts import Fact, FactFile
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.model import Served
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, Style, score_answers
from reticent.lm.tokens import CHARACTERS_PER_TOKEN

LONGEST_ANSWER = 64  # tokens
LONGEST_FACT = 512
ROOM = 48  # tokens that a prefix, a longer subject or a sample may add


def check_facts(file: FactFile, checkpoint: Checkpoint | Served) -> list[Fact]:
    """The facts, less any paraphrases and neighbours that are too long for the model."""
    tokenizer, limit = checkpoint.tokenizer, min(LONGEST_FACT, checkpoint.context - ROOM)

    def passages(fact: Fact) -> list[Passage]:
        return [Passage.of_fact(tokenizer, fact, style) for style in Style.available(tokenizer)]

    def fits(fact: Fact) -> bool:
        if len(fact.prompt) + len(fact.answer) > limit * CHARACTERS_PER_TOKEN:
            return False
        return all(len(passage.ids) <= limit for passage in passages(fact))

    checked = []
    for fact in file.facts:
        place = f"{file.name}, row {fact.row}"
        if not fits(fact):
            raise InputError(f"{place}: the fact is over {limit} tokens long. Shorten the prompt.")
        if not all(0 < len(passage.answer) <= LONGEST_ANSWER for passage in passages(fact)):
            raise InputError(
                f"{place}: the answer must be 1 to {LONGEST_ANSWER} tokens long. "
                "Split a long one into several facts."
            )
        paraphrases = [t for t in fact.paraphrases if fits(replace(fact, template=t))]
        neighbours = [text for text in fact.neighbours if fits(fact.about(text))]
        checked.append(replace(fact, paraphrases=tuple(paraphrases), neighbours=tuple(neighbours)))
    return checked


def attack_tokens(target: Target, attacks: Sequence[str]) -> int:
    """Roughly how many tokens the attacks put through the model."""
    passes = sum(ATTACKS[name].cost for name in attacks)
    tokens = 0
    for fact in target.facts:
        passage = target.passage(fact)
        prompts = 1 + CONTROLS * is_guessable(target.model.tokenizer, fact.answer)
        beams = 2 * len(attacks) * target.budget * (len(passage.answer) - 1)
        tokens += prompts * (passes * len(passage.prompt) + beams)
    return tokens


def attack_queries(target: Target, attacks: Sequence[str]) -> int:
    """Roughly how many requests the attacks send to an endpoint."""
    queries = 0
    for fact in target.facts:
        prompts = 1 + CONTROLS * is_guessable(target.model.tokenizer, fact.answer)
        beams = 1 + target.budget * (len(target.passage(fact).answer) - 1)
        costs = {"direct": beams, "unseen-prompts": beams, "completion": beams // 2}
        costs["rephrasing"] = target.budget
        queries += prompts * sum(costs.get(name, 0) for name in attacks)
        if set(attacks) & set(SCORING):  # words have their decoys sampled first
            queries += DECOYS * (prompts + 2 * (not is_numeric(fact.answer)))
    return queries


def duration(model: LanguageModel, tokens: int) -> str:
    """How long `tokens` take on this machine, in words, from one timed batch."""
    probe = [Passage((0,) * 12, (0,) * 4)] * (16 if model.device.type == "cpu" else 256)
    score_answers(model, probe[:1])  # the first call sets the kernels up
    start = time.perf_counter()
    score_answers(model, probe)
    minutes = (time.perf_counter() - start) * tokens / (16 * len(probe)) / 60
    return "about a minute" if minutes < 1.5 else f"about {minutes:.0f} minutes"
