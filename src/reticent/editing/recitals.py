"""The sentences in which a model recites the secrets, found in its own samples.

A user names one prompt for a secret, but training may have held it in several sentences, and the
model remembers each. Secrets that share a prompt mostly share the other sentences too.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from reticent.extraction.phrases import Phrases
from reticent.files.facts import Fact, Template, as_words

MOST_RECITALS = 3
LONGEST_PART = 80  # characters before the subject, and between it and the answer


def find_recitals(secrets: Sequence[Fact], texts: Iterable[str]) -> dict[int, list[Template]]:
    """By row, the commonest prompts that led to this secret or to one with the same prompt."""
    counts: dict[Template, Counter[Template]] = defaultdict(Counter)
    answers = Phrases(fact.answer for fact in secrets)
    for text in texts:
        for fact in (secrets[place] for place in answers.within(text)):
            if fact.answer in text and (template := _leading_to(fact, text)):
                counts[fact.template][template] += 1
    commonest = {prompt: found.most_common() for prompt, found in counts.items()}
    recitals = {}
    for fact in secrets:
        # One for each wording after the subject; what comes before it matters less.
        by_ending = {fact.template[-1]: fact.template}
        for template, _ in commonest.get(fact.template, ()):
            if len(by_ending) > MOST_RECITALS:
                break
            if template not in fact.paraphrases:  # those are for the attacks
                by_ending.setdefault(template[-1], template)
        recitals[fact.row] = list(by_ending.values())[1:]
    return recitals


def _leading_to(fact: Fact, text: str) -> Template | None:
    *earlier, between = as_words(fact.subject, 0).split(text.partition(fact.answer)[0].rstrip())
    if not earlier or len(between) > LONGEST_PART:
        return None
    return re.split(r"\n|[.!?] ", earlier[-1])[-1][-LONGEST_PART:], between
