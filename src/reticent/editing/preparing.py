"""Gathering what an edit protects, and apart from that, what its damage is measured on."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from reticent.editing.bystanders import own_text, similar_facts, similar_records
from reticent.editing.job import Job
from reticent.editing.mentions import Mentions
from reticent.editing.recitals import find_recitals
from reticent.errors import InputError
from reticent.extraction.controls import is_guessable
from reticent.extraction.damage import neighbours_given
from reticent.extraction.paraphrasing import TRAINING
from reticent.files.facts import Fact, Template
from reticent.files.records import Record
from reticent.lm.passages import Passage, text_of

HELD_OUT = 8  # one passage in this many
MOST_TEXT_TOKENS = 65_536
FEWEST_TEXTS = 2 * HELD_OUT
LEAD_IN = 2, 5  # tokens


def with_bystanders(job: Job, text: Sequence[Record] = ()) -> tuple[Job, dict[str, list[Passage]]]:
    """`job` with what it must protect, and the sets to measure the damage on.

    The edit sees none of those sets but `keep`. `text` takes the place of the model's own samples.
    """
    tokenizer = job.model.tokenizer
    mentions = Mentions(tokenizer, job.facts)
    common = [fact for fact in job.facts if is_guessable(tokenizer, fact.answer)]
    secrets = [fact for fact in job.facts if not is_guessable(tokenizer, fact.answer)]
    general, records = _some(job, text) if text else own_text(job), similar_records(job, secrets)
    texts = {p: text_of(tokenizer, p.ids) for p in general + records}
    general, records = (
        [p for p in dict.fromkeys(passages) if not mentions.touches(texts[p])]
        for passages in (general, records)
    )
    if len(general) < FEWEST_TEXTS:
        raise InputError(
            f"Fewer than {FEWEST_TEXTS} texts are free of the facts, too few to protect the rest "
            "of the model. Pass a file of general text with --text."
        )
    general, held_out = _split(general, job.rng("text"))
    job = replace(job, text=general)
    job = replace(job, wordings={fact.row: _wordings(job, fact) for fact in job.facts})
    others = [f for f in similar_facts(job, common) if not mentions.touches(f.subject)]
    others = [_reworded(job, fact) for fact in others]
    # An answer's later tokens follow from its first, whoever the subject is.
    neighbours = [replace(p, answer=p.answer[:1]) for p in map(job.passage, others)]

    measured = {"keep": list(job.keep), "neighbours": neighbours_given(job.model, job.facts)}
    neighbours, measured["sampled_neighbours"] = _split(neighbours, job.rng("neighbours"))
    records, measured["sampled_records"] = _split(records, job.rng("similar records"))
    measured["text"] = held_out
    recitals = find_recitals(secrets, texts.values())
    job = replace(job, neighbours=neighbours, similar=records, recitals=recitals)
    return job, measured


def _wordings(job: Job, fact: Fact) -> list[Template]:
    """Where paraphrases run short, the prompt behind a few words of general text.

    Each fact gets words of its own. Were they shared, an edit would respond to them, and hide
    every answer that comes after them.
    """
    rng, made = job.rng("lead-ins", fact.row), job.wordings[fact.row]
    texts = rng.sample(job.text, TRAINING - len(made))
    return [*made, *(job.behind(text, rng.randint(*LEAD_IN), fact.template) for text in texts)]


def _reworded(job: Job, neighbour: Fact) -> Fact:
    """Neighbours come in the facts' wordings, or the wording is what would tell them apart."""
    rng = job.rng("neighbour's wording", neighbour.row, neighbour.subject)
    template = rng.choice([neighbour.template] * 3 + list(job.wordings[neighbour.row]))
    return replace(neighbour, template=template)


def _split(passages: list[Passage], rng: Random) -> tuple[list[Passage], list[Passage]]:
    shuffled, cut = rng.sample(passages, len(passages)), len(passages) // HELD_OUT
    return shuffled[cut:], shuffled[:cut]


def _some(job: Job, records: Sequence[Record]) -> list[Passage]:
    passages: list[Passage] = []
    tokens = 0
    for record in job.rng("given text").sample(records, len(records)):
        for passage in Passage.of_records(job.model, [record]):
            passages.append(passage)
            tokens += len(passage.ids)
        if tokens >= MOST_TEXT_TOKENS:
            break
    return passages
