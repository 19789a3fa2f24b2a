"""The one place where records become tokens."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from numpy.typing import NDArray

from reticent.errors import InputError
from reticent.files.records import Record, Turn

if TYPE_CHECKING:  # files are checked before transformers is imported
    from transformers import PreTrainedTokenizerBase

CHARACTERS_PER_TOKEN = 64  # a generous bound: text past it can't reach the model


class Part(IntEnum):
    FRAME = 0  # the same in every record: start token, chat template
    PROMPT = 1
    COMPLETION = 2  # all of a plain text


@dataclass(frozen=True)
class Framing:
    """What training put around a record's text."""

    start: bool  # a start token before it; a chat template brings its own
    end: bool = False  # an end token after it; likewise
    joiner: str | None = None  # between prompt and completion; None uses the chat template

    @classmethod
    def usual(cls, tokenizer: PreTrainedTokenizerBase) -> Framing:
        """What the tokenizer does when left to itself."""
        start = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
        return cls(start, joiner=None if tokenizer.chat_template else " ")


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    parts: NDArray[np.int8]  # a `Part` for each of `ids`
    truncated: bool
    length: int  # before the cut, and without a start or end token of ours


def start_token(tokenizer: PreTrainedTokenizerBase) -> int:
    """Models without a start token, such as Qwen, begin a text after an end token."""
    return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id


def encode(
    tokenizer: PreTrainedTokenizerBase,
    records: Sequence[Record],
    framing: Framing | None = None,
    limit: int = 1024,
) -> list[Tokens]:
    """Tokenise each record whole, as training does, and cut it to `limit` tokens.

    A model can't predict the first token, so a text of one token gets a start token regardless.
    """
    framing = framing or Framing.usual(tokenizer)
    return [_encoded(tokenizer, record, framing, limit)[0] for record in records]


def token_places(
    tokenizer: PreTrainedTokenizerBase, record: Record, framing: Framing, limit: int
) -> NDArray[np.int64]:
    """For each token that `encode` gives: its turn or -1, and its start and end in that turn."""
    return _encoded(tokenizer, record, framing, limit)[1]


def _encoded(
    tokenizer: PreTrainedTokenizerBase, record: Record, framing: Framing, limit: int
) -> tuple[Tokens, NDArray[np.int64]]:
    templated = bool(tokenizer.chat_template) and (
        record.kind == "chat" or (record.kind == "pair" and framing.joiner is None)
    )
    text, spans = _templated(tokenizer, record) if templated else _joined(record, framing)
    read = text[: limit * CHARACTERS_PER_TOKEN]
    found = tokenizer(read, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids = found["input_ids"]
    offsets = np.array(found["offset_mapping"], np.int64).reshape(-1, 2)
    parts, places = np.zeros(len(ids), np.int8), np.full((len(ids), 3), -1)
    for index, (turn, (begin, end)) in enumerate(zip(record.turns, spans, strict=True)):
        inside = (offsets[:, 1] > begin) & (offsets[:, 0] < end)
        parts[inside] = Part.COMPLETION if turn.role == "assistant" else Part.PROMPT
        trimmed = len(turn.content) - len(turn.content.lstrip()) if templated else 0
        places[inside, 0] = index
        places[inside, 1:] = offsets[inside].clip(begin, end) - begin + trimmed
    length = len(ids)
    if ids and not templated:
        if (framing.start or len(ids) == 1) and ids[0] != start_token(tokenizer):
            ids, parts = [start_token(tokenizer), *ids], np.insert(parts, 0, Part.FRAME)
            places = np.insert(places, 0, -1, 0)
        if framing.end and ids[-1] != tokenizer.eos_token_id:
            ids, parts = [*ids, tokenizer.eos_token_id], np.append(parts, parts[-1])
            places = np.insert(places, len(places), -1, 0)
    truncated = len(ids) > limit or read != text
    return Tokens(ids[:limit], parts[:limit], truncated, length), places[:limit]


def render_chat(
    tokenizer: PreTrainedTokenizerBase, turns: Sequence[Turn], *, await_answer: bool = False
) -> str:
    """The chat as the model reads it. Tokenise it with `add_special_tokens=False`."""
    messages = [turn._asdict() for turn in turns]
    text = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=await_answer
    )
    return str(text)


def _joined(record: Record, framing: Framing) -> tuple[str, list[tuple[int, int]]]:
    joiner = "\n" if record.kind == "chat" or framing.joiner is None else framing.joiner
    spans, position = [], 0
    for turn in record.turns:
        spans.append((position, position + len(turn.content)))
        position += len(turn.content) + len(joiner)
    return joiner.join(turn.content for turn in record.turns), spans


def _templated(
    tokenizer: PreTrainedTokenizerBase, record: Record
) -> tuple[str, list[tuple[int, int]]]:
    """The chat and each turn's place in it.

    A turn may repeat the template's own words, so the search for it starts after them. Rendering
    the chat with a marker for each turn shows how long they are.
    """
    if not record.turns:
        return "", []
    marked = [Turn(turn.role, f"\0{index}\0") for index, turn in enumerate(record.turns)]
    try:
        text = render_chat(tokenizer, record.turns)
        pieces = re.split("\0(\\d+)\0", render_chat(tokenizer, marked))
    except jinja2.TemplateError:
        raise InputError(
            f"row {record.row}: the model's chat template refuses these roles, or their order."
        ) from None
    spans, position = [(0, 0)] * len(record.turns), 0
    for frame, index in zip(pieces[::2], map(int, pieces[1::2]), strict=False):
        content = record.turns[index].content.strip()  # many templates trim it
        if (begin := text.find(content, position + len(frame))) >= 0:
            position = begin + len(content)
            spans[index] = (begin, position)
    return text, spans
