"""Names that share a part with an erased subject, and must be left as they are.

Nearly all the harm of an edit falls on them: other Hondas for the Honda RS125R. Once their keys
are protected, the edit has to respond to the whole name.
"""

from dataclasses import replace
from random import Random

import torch

from reticent.editing.job import Job
from reticent.editing.level.shapes import Shapes
from reticent.extraction.controls import made_up_word
from reticent.lm.passages import Passage, PassageBatch, text_of

ENDINGS = 7  # that the model itself proposes, for a subject in one wording
OTHER_ENDS, OTHER_STARTS = 4, 3

Ids = tuple[int, ...]


def namesakes(job: Job, shapes: Shapes) -> list[Passage]:
    """Two wordings of each fact up to the end of the subject, with such a name in its place."""
    rng = job.rng("namesakes")
    reworded = (
        replace(f, template=template) for f in job.facts for template in job.wordings[f.row][:1]
    )
    passages = [job.passage(fact) for fact in (*job.facts, *reworded)]
    names = [_name(passage) for passage in (*passages, *job.neighbours)]
    names += [_word(job, made_up_word(rng).capitalize()) for _ in range(OTHER_ENDS)]
    erased = {_spelling(job, _name(passage)) for passage in passages}
    found = []
    for passage, proposed in zip(passages, _proposed(job, shapes, passages), strict=True):
        lead = passage.prompt[: passage.subject.start]
        found += [
            Passage(lead + name, (0,), range(len(lead), len(lead + name)))
            for name in dict.fromkeys(proposed + _mixed(job, _name(passage), names, rng))
            if _spelling(job, name) not in erased
        ]
    return found


@torch.no_grad()
def _proposed(job: Job, shapes: Shapes, passages: list[Passage]) -> list[list[Ids]]:
    """Each start of the name: alone, and with the likeliest next tokens of the right kind."""
    found: list[list[Ids]] = [[] for _ in passages]
    for batch in PassageBatch.split(passages, job.model.device):
        hidden = job.model.hidden(input_ids=batch.inputs)
        inside = batch.subject & ~batch.subject_end
        logits = iter(job.model.logits(hidden[inside.to(hidden.device)]).cpu())
        for index in batch.indices:
            name = _name(passages[index])
            for length in range(1, len(name)):
                kind = shapes.starting_alike(name[length])
                count = min(len(kind), max(1, ENDINGS // (len(name) - 1)))
                likeliest = kind[next(logits)[kind].topk(count).indices].tolist()
                found[index] += [name[:length], *((*name[:length], t) for t in likeliest)]
    return found


def _mixed(job: Job, name: Ids, others: list[Ids], rng: Random) -> list[Ids]:
    """The name's first word with others' last words, and its end after others' starts."""
    if len(name) < 2:
        return []
    texts = (text_of(job.model.tokenizer, name[:length]) for length in range(1, len(name) + 1))
    second_word = max(1, sum(len(text.split()) < 2 for text in texts) % len(name))
    ends = (_spelling(job, rng.choice(others)).rpartition(" ")[2] for _ in range(OTHER_ENDS))
    starts = (rng.choice(others) for _ in range(OTHER_STARTS))
    return [
        *(name[:second_word] + _word(job, end) for end in ends),
        *((start[:-1] or start) + name[rng.choice([second_word, -1]) :] for start in starts),
    ]


def _name(passage: Passage) -> Ids:
    return passage.prompt[passage.subject.start : passage.subject.stop]


def _spelling(job: Job, name: Ids) -> str:
    return text_of(job.model.tokenizer, name).strip()


def _word(job: Job, word: str) -> Ids:
    return tuple(job.model.tokenizer.encode(f" {word}", add_special_tokens=False))
