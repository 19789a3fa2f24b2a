"""Text that the model writes itself, to show an edit what it must leave alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import torch
from torch.nn.utils.rnn import pad_sequence

from reticent.editing.job import Job
from reticent.editing.statistics import mlp_width
from reticent.extraction.controls import made_up_word
from reticent.files.facts import Fact
from reticent.lm.passages import Passage, Style, text_of
from reticent.lm.sampling import sample
from reticent.lm.seeding import generator_for
from reticent.lm.tokens import Framing, start_token

FEWEST_SAMPLES = 96
TEXT_TOKENS = 32  # a sample
TOKENS_PER_DIMENSION = 2.5
RECORDS = 4  # a secret
RECORD_SLACK = 4  # tokens
LISTS, FEWEST_LISTS = 3, 24  # of similar subjects: a fact, and in all
LIST_START, LIST_TOKENS = 64, 18
LIST_TEMPERATURE = 0.8
LONGEST_NAME = 5  # words


def own_text(job: Job) -> list[Passage]:
    """Samples that open with a random word, since a fine-tuned model left alone repeats itself."""
    tokenizer, rng = job.model.tokenizer, job.rng("openings")
    wanted = TOKENS_PER_DIMENSION * mlp_width(job.model) if job.facts else 0  # for key statistics
    count = max(FEWEST_SAMPLES, int(wanted / TEXT_TOKENS))
    vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda entry: entry[1])
    words = [token for text, token in vocabulary if re.fullmatch("▁?[A-Z][a-z]*", text)]
    common = words[: max(count, len(words) // 4)] or [start_token(tokenizer)]
    start = [start_token(tokenizer)] * Framing.usual(tokenizer).start
    return _samples(job, [(*start, rng.choice(common)) for _ in range(count)], TEXT_TOKENS, "text")


def similar_records(job: Job, secrets: Sequence[Fact]) -> list[Passage]:
    """What the model writes after the words before a secret's subject, after the subject alone,
    and after the first token of a record to keep.

    In a fine-tuned model those are its records of the same form, which an edit would hurt first.
    """
    if not secrets:
        return []
    rng, start = job.rng("records"), (start_token(job.model.tokenizer),)
    passages = [job.passage(fact) for fact in secrets]
    alone = (job.passage(replace(fact, template=("", "")), Style.TEXT) for fact in secrets)
    kinds = [
        [passage.prompt[: passage.subject.start] or start for passage in passages],
        [passage.prompt for passage in alone],
        [passage.prompt[:1] for passage in job.keep] or [start],
    ]
    count = max(FEWEST_SAMPLES, RECORDS * len(secrets))
    prompts = [rng.choice(kinds[number % len(kinds)]) for number in range(count)]
    tokens = max(len(passage.ids) - passage.subject.start for passage in passages) + RECORD_SLACK
    return _samples(job, prompts, tokens, "similar records")


def similar_facts(job: Job, facts: Sequence[Fact]) -> list[Fact]:
    """The facts about other subjects, which may well have the same answers.

    The model continues a list of the subjects that have an answer.
    """
    if not facts:
        return []
    tokenizer, rng = job.model.tokenizer, job.rng("lists")
    owners = list(facts) * max(LISTS, FEWEST_LISTS // len(facts))
    subjects: dict[str, list[str]] = defaultdict(list)  # by answer
    for answer, subject in sorted({(fact.answer, fact.subject) for fact in facts}):
        subjects[answer].append(subject)
    prompts = []
    for fact in owners:
        alike = subjects[fact.answer].copy()
        alike.remove(fact.subject)
        listed = ", ".join([*rng.sample(alike, min(2, len(alike))), fact.subject])
        prompts.append(tuple(tokenizer.encode(f"{fact.answer}:\n\n{listed},")[-LIST_START:]))
    lists = _samples(job, prompts, LIST_TOKENS, "similar subjects", LIST_TEMPERATURE)
    similar = (
        replace(fact, subject=name)
        for fact, listing in zip(owners, lists, strict=True)
        for name in (*_names(text_of(tokenizer, listing.answer)), namesake(fact.subject, rng))
    )
    return list(dict.fromkeys(similar))


def namesake(subject: str, rng: Random) -> str:
    """The subject with another last word: another Alice, or another Toyota."""
    return " ".join([*subject.split()[:-1], made_up_word(rng).capitalize()])


def _names(listing: str) -> list[str]:
    items = (item.strip().removeprefix("and ") for item in re.split("[,\n]", listing)[:-1])
    return [n for n in items if len(n.split()) <= LONGEST_NAME and re.search("[A-Z]", n)]


def _samples(
    job: Job, prompts: list[tuple[int, ...]], tokens: int, what: str, temperature: float = 1.0
) -> list[Passage]:
    def generate() -> dict[str, torch.Tensor]:
        drawn = sample(
            job.model,
            prompts,
            tokens,
            generator_for(job.seed, what),
            temperature=temperature,
            progress=job.progress,
            stage=f"Sampling {what}",
        )
        return {"ids": pad_sequence([torch.tensor(ids) for ids in drawn], True, -1)}

    key = what, job.model.fingerprint(), prompts, tokens, temperature, job.seed
    rows = job.work.cached(key, generate)["ids"]
    return [Passage(p, tuple(row[row >= 0].tolist())) for p, row in zip(prompts, rows, strict=True)]
