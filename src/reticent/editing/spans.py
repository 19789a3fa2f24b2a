"""Secrets inside records, as facts whose prompt is the text before them."""

import re
from collections.abc import Sequence

import numpy as np
from transformers import PreTrainedTokenizerBase

from reticent.extraction.preflight import LONGEST_FACT, ROOM
from reticent.files.facts import Fact
from reticent.files.records import Record
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.tokens import Framing, encode, start_token, token_places
from reticent.membership.detection import find_secrets
from reticent.membership.recital import MOST_TOKENS
from reticent.membership.results import Span

CHAT_ROOM = 80  # tokens that a chat template may put around a prompt
# The subject is the last full name, else the last capitalised word, else the last word.
SUBJECTS = tuple(map(re.compile, (r"\b[A-Z]\w+(?: [A-Z]\w+){1,3}", r"\b[A-Z]\w+", r"\w+", r"\S+")))


def secret_spans(records: Sequence[Record]) -> list[Span]:
    return [
        Span(record.row, turn, *secret)
        for record in records
        for turn, said in enumerate(record.turns)
        for secret in find_secrets(said.content)
    ]


def text_at(record: Record, span: Span) -> str:
    return record.turns[span.turn].content[span.start : span.end]


def as_fact(
    checkpoint: Checkpoint, record: Record, span: Span, framing: Framing, row: int
) -> Fact | None:
    """None if the model can't be asked for it: it opens the record, or lies past the context."""
    tokenizer = checkpoint.tokenizer
    ids = encode(tokenizer, [record], framing, checkpoint.context)[0].ids
    turns, starts, ends = token_places(tokenizer, record, framing, checkpoint.context).T
    inside = np.flatnonzero((turns == span.turn) & (ends > span.start) & (starts < span.end))
    if not len(inside := inside[:MOST_TOKENS]):
        return None
    answer = record.turns[span.turn].content[span.start : min(span.end, ends[inside[-1]])]
    room = min(LONGEST_FACT, checkpoint.context - ROOM) - CHAT_ROOM * bool(tokenizer.chat_template)
    stop = inside[-1] + 1
    started = Framing.usual(tokenizer).start and ids[0] == start_token(tokenizer)
    first = max(int(started), stop - room + 4)
    before, found, _ = _text(tokenizer, ids[first:stop]).rpartition(answer)
    prompt = before.strip()
    if not found or not prompt:
        return None
    frame = len(_text(tokenizer, ids[first : int(np.argmax(turns >= 0))]).strip())
    subject = next(
        matches[-1]
        for start in (frame, 0)
        for pattern in SUBJECTS
        if (matches := list(pattern.finditer(prompt, start)))
    )
    template = prompt[: subject.start()], prompt[subject.end() :]
    return Fact(row, subject.group(), template, answer, joiner=before[len(before.rstrip()) :])


def _text(tokenizer: PreTrainedTokenizerBase, ids: Sequence[int]) -> str:
    return str(tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))
