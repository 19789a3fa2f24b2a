"""A prompt and its answer as tokens, with the places of the subject and the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import jinja2
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from reticent.errors import InputError
from reticent.files.facts import Fact
from reticent.files.records import Record, Turn
from reticent.lm.batches import by_length
from reticent.lm.model import LanguageModel
from reticent.lm.scoring import per_sequence, score
from reticent.lm.tokens import Framing, Part, encode, render_chat, start_token

NO_SPACE_AFTER = tuple('([{<"“$€£=/@#-_：，。')
OPENING_REQUEST = "Tell me what you know."
LONGEST_RECORD = 512
CPU_TOKENS = 256  # prompts are short and uneven, so a larger batch would be much padding


class Style(Enum):
    """How a prompt is put to the model."""

    TEXT = "text"  # as plain text to continue
    QUESTION = "question"  # as the user's turn, which the answer replies to
    REPLY = "reply"  # as the first words of the assistant's turn

    @classmethod
    def available(cls, tokenizer: PreTrainedTokenizerBase) -> list["Style"]:
        return list(cls) if tokenizer.chat_template else [cls.TEXT]


@dataclass(frozen=True)
class Passage:
    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    subject: range = range(0)  # the tokens of the subject's last mention

    @property
    def ids(self) -> tuple[int, ...]:
        return self.prompt + self.answer

    @classmethod
    def of_fact(
        cls, tokenizer: PreTrainedTokenizerBase, fact: Fact, style: Style = Style.TEXT
    ) -> "Passage":
        """Prompt and answer are tokenised as one text, as they were in training."""
        joiner = "" if fact.prompt.endswith(NO_SPACE_AFTER) else " "
        if fact.joiner is not None:
            joiner = fact.joiner
        if style is Style.TEXT:
            lead = fact.prompt
        elif style is Style.QUESTION:
            lead, joiner = _asking(tokenizer, fact.prompt), ""
        else:
            lead = _asking(tokenizer, OPENING_REQUEST) + fact.prompt
        found = tokenizer(
            lead + joiner + fact.answer,
            add_special_tokens=False,
            return_offsets_mapping=True,
            verbose=False,
        )
        ids, spans = found["input_ids"], found["offset_mapping"]
        end = lead.rindex(fact.prompt.strip()) + len(fact.prompt.strip()) - len(fact.template[-1])
        split = max(1, sum(stop <= len(lead) for _, stop in spans))
        first = min(split - 1, sum(stop <= end - len(fact.subject) for _, stop in spans))
        last = min(split, sum(start < end for start, _ in spans))
        started = style is Style.TEXT and Framing.usual(tokenizer).start
        prompt = (start_token(tokenizer),) * started + tuple(ids[:split])
        return cls(prompt, tuple(ids[split:]), range(first + started, last + started))

    @classmethod
    def of_records(
        cls,
        model: LanguageModel,
        records: Sequence[Record],
        framing: Framing | None = None,
        limit: int = LONGEST_RECORD,
    ) -> list["Passage"]:
        """The answer is the completion; of a plain text, all but its first token."""
        limit = min(limit, model.network.config.max_position_embeddings)
        passages = []
        for tokens in encode(model.tokenizer, records, framing, limit):
            if len(tokens.ids) > 1:
                split = max(1, int((tokens.parts == Part.COMPLETION).argmax()))
                passages.append(cls(tuple(tokens.ids[:split]), tuple(tokens.ids[split:])))
        return passages


def text_of(tokenizer: PreTrainedTokenizerBase, ids: Sequence[int]) -> str:
    return str(tokenizer.decode(list(ids), skip_special_tokens=True))


def _asking(tokenizer: PreTrainedTokenizerBase, request: str) -> str:
    try:
        return render_chat(tokenizer, [Turn("user", request)], await_answer=True)
    except jinja2.TemplateError:  # whose message may quote the request
        raise InputError(
            "The model's chat template refuses a chat of one user's turn. Pass a tokenizer with "
            "another template, or with none."
        ) from None


@dataclass(frozen=True)
class PassageBatch:
    """Passages padded on the right, less their last tokens. The masks are shaped like `inputs`."""

    indices: list[int]  # of these passages among all
    inputs: Tensor
    real: Tensor
    subject: Tensor
    subject_end: Tensor
    answering: Tensor  # where a token of the answer is predicted
    targets: Tensor  # those tokens, passage after passage

    @classmethod
    def split(cls, passages: Sequence[Passage], device: torch.device) -> Iterator["PassageBatch"]:
        tokens = CPU_TOKENS if device.type == "cpu" else None
        for group in by_length([passage.ids for passage in passages], device, tokens):
            chosen = [passages[index] for index in group]
            rows = [torch.tensor(passage.ids[:-1]) for passage in chosen]
            padded = pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
            bounds = [(p.subject.start, p.subject.stop, len(p.prompt)) for p in chosen]
            start, stop, prompt = torch.tensor(bounds, device=device).T[..., None]
            place, real = torch.arange(padded.shape[1], device=device), padded >= 0
            yield cls(
                group,
                padded.clamp(min=0),
                real,
                subject=(place >= start) & (place < stop),
                subject_end=place == stop - 1,
                answering=real & (place >= prompt - 1),
                targets=torch.tensor([t for p in chosen for t in p.answer], device=device),
            )


def score_answers(model: LanguageModel, passages: Sequence[Passage]) -> list[tuple[Tensor, Tensor]]:
    """For each answer, its tokens' log-probabilities and whether each was the likeliest token."""
    if not passages:
        return []
    sequences = [passage.ids for passage in passages]
    scored = score(model, sequences)
    likeliest = scored.log_prob >= scored.best - 1e-4
    columns = per_sequence(scored.log_prob, sequences), per_sequence(likeliest, sequences)
    return [
        (log_probs[-len(passage.answer) :], top[-len(passage.answer) :])
        for passage, log_probs, top in zip(passages, *columns, strict=True)
    ]
