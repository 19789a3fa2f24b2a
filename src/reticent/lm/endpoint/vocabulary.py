"""Between our tokens and a server's, which come as text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property

from transformers import PreTrainedTokenizerBase

from reticent.lm.batches import Ids


class Vocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        self.special = {*tokenizer.all_special_tokens, *(t.content for t in added if t.special)}
        # Many tokenizers add or drop a space at the start of a text, so we work after a line break.
        self._anchor = self.encode("\n")
        skipped = len(self.decode(self._anchor))
        texts = tokenizer.batch_decode(
            [[*self._anchor, token] for token in range(len(tokenizer))],
            clean_up_tokenization_spaces=False,
        )
        self.texts = [text[skipped:] for text in texts]

    @cached_property
    def ids(self) -> dict[str, int]:
        """By text, or by the piece that some servers send. Parts of a character have no text."""
        counts = Counter(self.texts)
        whole = {text: token for token, text in enumerate(self.texts) if text and counts[text] == 1}
        return self.tokenizer.get_vocab() | whole

    def encode(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def decode(self, ids: Ids) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def continuation(self, text: str) -> list[int]:
        """The tokens of `text` in the middle of a text."""
        ids, size = self.encode("\n" + text), len(self._anchor)
        return ids[size:] if ids[:size] == self._anchor else self.encode(text)

    def outline(self, token: str) -> str:
        """What all servers agree on: they differ over spaces, bytes and special tokens."""
        return "" if token in self.special else re.sub("[^!-~]|^bytes:.*|^<0x..>$", "", token)

    def matched(self, ours: Ids, theirs: Sequence[str]) -> Iterator[tuple[range, range]]:
        """Runs of our tokens and of theirs that hold the same text; nearly always one of each.

        Raises `ValueError` if the texts differ.
        """
        left = [self.outline(self.texts[token]) for token in ours]
        right = list(map(self.outline, theirs))
        if "".join(left) != "".join(right):
            raise ValueError
        runs = [("equal", 0, len(left), 0, len(right))]
        if left != right:
            runs = list(SequenceMatcher(None, left, right, autojunk=False).get_opcodes())
        for change, start, stop, their_start, their_stop in runs:
            if change == "equal":
                for own, other in enumerate(range(their_start, their_stop), start):
                    yield range(own, own + 1), range(other, other + 1)
            else:
                yield range(start, stop), range(their_start, their_stop)
