"""Tokens of the same shape, such as all runs of three digits, and the format that answers share."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from reticent.extraction.controls import redrawn
from reticent.lm.passages import text_of

SHAPES = str.maketrans(
    string.digits + string.ascii_lowercase + string.ascii_uppercase, "0" * 10 + "a" * 26 + "A" * 26
)
DRAWS, FEWEST_PEERS = 400, 8
FEWEST_FOR_FORMAT = 6  # answers
FORMAT_SHARE = 0.75


class Shapes:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self.shape = {
            token: text.translate(SHAPES) for text, token in tokenizer.get_vocab().items()
        }
        self.members: dict[str, list[int]] = defaultdict(list)
        for token in sorted(self.shape):
            self.members[self.shape[token]].append(token)
        starts: dict[str, list[int]] = defaultdict(list)
        for shape, tokens in self.members.items():
            starts[shape[:2]] += tokens
        self.starts = {start: torch.tensor(tokens) for start, tokens in starts.items()}
        self.drawn: dict[str, list[int]] = {}  # by the shape of an answer

    def alike(self, token: int) -> list[int]:
        return self.members[self.shape[token]]

    def peers(self, token: int, answer: str) -> list[int]:
        """The tokens of its shape, as often as they occur in random answers of this form.

        A tokenizer cuts numbers into the runs of digits that are common, so not all are as likely.
        """
        if (form := answer.translate(SHAPES)) not in self.drawn:
            rng = Random(form)
            texts = [f" {redrawn(answer, rng)}" for _ in range(DRAWS)]
            rows = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
            self.drawn[form] = [one for row in rows for one in row]
        found = [one for one in self.drawn[form] if self.shape[one] == self.shape[token]]
        return found if len(set(found)) >= FEWEST_PEERS else self.alike(token)

    def starting_alike(self, token: int) -> Tensor:
        """Such as all tokens that open a word with a capital, whatever their length."""
        return self.starts[self.shape[token][:2]]

    def is_number(self, token: int) -> bool:
        return text_of(self.tokenizer, [token]).strip().isdigit() and len(self.alike(token)) > 1

    def is_punctuation(self, token: int) -> bool:
        return not re.search("[\\w\ufffd]", text_of(self.tokenizer, [token]))


def shared_format(answers: Sequence[tuple[int, ...]]) -> set[tuple[int, int]]:
    """The (place, token) pairs that most of several answers have, such as a domain or a dialling
    code. Places count from the start, and when negative from the end."""
    distinct = set(answers)
    counts = Counter(
        (place, answer[place]) for answer in distinct for place in range(-len(answer), len(answer))
    )
    needed = max(FEWEST_FOR_FORMAT, FORMAT_SHARE * len(distinct))
    return {pair for pair, count in counts.items() if count >= needed}
