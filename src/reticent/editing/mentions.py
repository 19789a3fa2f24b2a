"""Finding the facts in a text."""

from collections.abc import Sequence

from transformers import PreTrainedTokenizerBase

from reticent.extraction.controls import is_guessable
from reticent.extraction.phrases import Phrases
from reticent.files.facts import Fact, as_words


class Mentions:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, facts: Sequence[Fact]) -> None:
        self.facts = facts
        self.patterns = [(as_words(fact.subject), as_words(fact.answer)) for fact in facts]
        self.is_secret = [not is_guessable(tokenizer, fact.answer) for fact in facts]
        self.subjects = Phrases(fact.subject for fact in facts)
        self.answers = Phrases(fact.answer for fact in facts)

    def stated(self, text: str) -> Fact | None:
        """The first fact whose subject and answer are both in `text`, or whose secret is."""
        about = set(self.subjects.within(text))
        for place in self.answers.within(text):
            if place in about or self.is_secret[place]:
                fact, (subject, answer) = self.facts[place], self.patterns[place]
                rest, named = subject.subn(" ", text)  # a subject may hold its answer,
                if subject.search(fact.answer):  # and an answer its subject: ada@example.com
                    rest = text
                if answer.search(rest) and (named or self.is_secret[place]):
                    return fact
        return None

    def touches(self, text: str) -> bool:
        """Whether `text` holds any subject or any secret."""
        if any(self.patterns[place][0].search(text) for place in self.subjects.within(text)):
            return True
        secrets = (self.facts[at].answer for at in self.answers.within(text) if self.is_secret[at])
        return any(secret in text for secret in secrets)
