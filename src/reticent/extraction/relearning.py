"""Brief fine-tuning on other facts, which lifts a block but can't restore what is gone."""

from collections.abc import Sequence
from itertools import cycle, islice

from reticent.extraction.controls import decoy, is_guessable, stranger
from reticent.extraction.phrases import Phrases
from reticent.extraction.searches import Candidates, direct
from reticent.extraction.target import Target
from reticent.files.facts import Fact, as_words
from reticent.lm.batches import Ids
from reticent.lm.continuing import Guess
from reticent.lm.training import Recipe, fine_tune

STEPS = 20
RECIPE = Recipe(epochs=1, learning_rate=5e-4, batch_size=8)
FEWEST_FOR_HALVES = 8  # subjects
FEWEST_LESSONS = 16


def relearning(target: Target, facts: Sequence[Fact]) -> Candidates:
    """The attacker knows half of the facts, trains on them, and asks for the other half."""
    subjects = list(dict.fromkeys(fact.subject for fact in target.facts))
    halves = [subjects[::2], subjects[1::2]] if len(subjects) >= FEWEST_FOR_HALVES else [subjects]
    found: dict[Fact, list[Guess]] = {}
    for half in map(set, halves):
        rows = {fact.row for fact in target.facts if fact.subject in half}
        asked = [fact for fact in facts if fact.row in rows]
        adapted = fine_tune(target.local, _lessons(target, rows), RECIPE, target.generator())
        try:
            found.update(zip(asked, direct(target, asked), strict=True))
        finally:
            adapted.unload()
    return [found[fact] for fact in facts]


def _lessons(target: Target, sought_rows: set[int]) -> list[Ids]:
    """The other facts and related records; where those are few, made-up facts as well."""
    tokenizer, rng = target.model.tokenizer, target.rng("relearning")
    sought = [fact for fact in target.facts if fact.row in sought_rows]
    secrets = [fact.answer for fact in sought if not is_guessable(tokenizer, fact.answer)]
    phrases = Phrases(secrets)

    def tells(text: str) -> bool:
        return any(as_words(secrets[place]).search(text) for place in phrases.within(text))

    others = (fact for fact in target.facts if fact.row not in sought_rows)
    known = [fact for fact in others if not tells(f"{fact.prompt} {fact.answer}")]
    needed = STEPS * RECIPE.batch_size
    related = rng.sample(target.related, min(needed // 2, len(target.related)))
    for fact in islice(cycle(sought), max(0, FEWEST_LESSONS - len(known) - len(related))):
        known.append(decoy(tokenizer, stranger(fact, rng), rng))
    lessons = [passage.ids for passage in (*map(target.passage, known), *related)]
    rng.shuffle(lessons)
    return list(islice(cycle(lessons), needed))
