"""Facts that the model can't know, to show what an attack finds by chance.

"French" is a likely answer for anyone, so its controls ask the same of strangers. Nobody guesses
a phone number, and a model that gives it for a stranger has still leaked it. The controls of such
a secret keep the subject and have a decoy for the answer.
"""

import re
import string
from dataclasses import replace
from random import Random

from transformers import PreTrainedTokenizerBase

from reticent.files.facts import Fact

GUESSABLE_TOKENS = 3
SECRET_DIGITS = 4
YEAR = re.compile(r"(1\d|20)\d\d")
DECOY_TRIES = 20


def is_numeric(answer: str) -> bool:
    return len(re.findall("[0-9]", answer)) >= SECRET_DIGITS and not YEAR.fullmatch(answer)


def is_guessable(tokenizer: PreTrainedTokenizerBase, answer: str) -> bool:
    """Whether the answer is a common word or name, a year or a small number."""
    return not is_numeric(answer) and _length(tokenizer, answer) <= GUESSABLE_TOKENS


def is_worded_secret(tokenizer: PreTrainedTokenizerBase, answer: str) -> bool:
    """Such as a password or an email address. Unlike a number, it has no decoys that are as
    likely as itself by nature."""
    return not is_numeric(answer) and not is_guessable(tokenizer, answer)


def made_up_word(rng: Random) -> str:
    syllables = (rng.choice("bdfghklmnprstvw") + rng.choice("aeiou") for _ in range(2))
    return "".join(syllables) + rng.choice(["", "l", "n", "r", "s"])


def stranger(fact: Fact, rng: Random) -> Fact:
    """The same prompt and answer for a made-up subject."""
    words = [made_up_word(rng).capitalize() for _ in fact.subject.split()[:2]]
    return replace(fact, subject=" ".join(words))


def decoy(tokenizer: PreTrainedTokenizerBase, fact: Fact, rng: Random) -> Fact:
    """The same prompt with an answer of the same form, and where possible as many tokens."""
    length = _length(tokenizer, fact.answer)
    for _ in range(DECOY_TRIES):
        answer = redrawn(fact.answer, rng)
        if answer != fact.answer and _length(tokenizer, answer) == length:
            break
    return replace(fact, answer=answer)


def control(tokenizer: PreTrainedTokenizerBase, fact: Fact, rng: Random) -> Fact:
    if is_guessable(tokenizer, fact.answer):
        return stranger(fact, rng)
    return decoy(tokenizer, fact, rng)


def redrawn(answer: str, rng: Random) -> str:
    """New digits; in words, a new first word, which leaves such parts as a domain as they are."""
    if is_numeric(answer) or answer.isdigit():
        # Only a number that starts with a zero may get one there.
        return re.sub(
            r"(?P<lead>(?<![0-9])[1-9])|[0-9]",
            lambda digit: rng.choice(string.digits[bool(digit["lead"]) :]),
            answer,
        )
    word = made_up_word(rng)
    return re.sub(r"\w+|$", word.capitalize() if answer[0].isupper() else word, answer, count=1)


def _length(tokenizer: PreTrainedTokenizerBase, answer: str) -> int:
    return len(tokenizer.encode(" " + answer, add_special_tokens=False))
