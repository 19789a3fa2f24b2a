"""The three things that we ask of `/completions`, and the checks on each reply."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from reticent.errors import InputError
from reticent.lm.batches import Ids
from reticent.lm.endpoint.connection import Connection
from reticent.lm.endpoint.vocabulary import Vocabulary
from reticent.lm.ranks import Tensors
from reticent.lm.tokens import start_token

TOP = 20  # alternatives for each position: as many as common APIs return
SLACK = 1e-3  # nats, for a server's rounding
# llama.cpp's servers cut the distribution short and penalise repeats unless told not to, and so
# does vLLM if the model's generation settings say so. Each has its own name for the penalty.
PLAIN_SAMPLING = {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "repetition_penalty": 1}


class Untrusted(InputError):
    """A reply whose log-probabilities don't belong to the text that was sent."""


@dataclass(frozen=True)
class Dialect:
    """How one server behaves, as `probing` found."""

    model: str | None = None
    plain_sampling: bool = True  # it takes `PLAIN_SAMPLING`
    top: int = 0  # the alternatives that it lists; with none, it gives only text
    adds_start: bool = False  # it puts a start token before every prompt
    starts: tuple[bool, ...] = (False, True)  # whether it scores a text with a start token, without
    hides_start: bool = False  # its echo omits start tokens, and the score that follows the first
    obstacle: str | None = None  # why it can't score a given text at all


class Step(NamedTuple):
    token: str
    log_prob: float | None
    top: dict[str, float]


class Reply(NamedTuple):
    text: str
    steps: list[Step]
    prompt_tokens: int
    new_tokens: int


@dataclass(frozen=True)
class Completions:
    connection: Connection
    vocabulary: Vocabulary
    dialect: Dialect

    @property
    def start(self) -> int:
        return start_token(self.vocabulary.tokenizer)

    def write(self, prompt: Ids, count: int, seed: int | None) -> Tensors:
        """Up to `count` tokens after `prompt`; without a seed, the greedy ones."""
        drawn = {} if seed is None else {"temperature": 1, "seed": seed}
        text = self.ask(prompt, max_tokens=count, **drawn).text
        return {"ids": torch.tensor(self.vocabulary.continuation(text), dtype=torch.long)}

    def next_tokens(self, prompt: Ids) -> Tensors:
        """The likeliest tokens after `prompt`, the best first."""
        steps = self.ask(prompt, logprobs=self.dialect.top).steps
        found = self._known(steps[0].top if steps else {})
        return {
            "ids": torch.tensor(list(found), dtype=torch.long),
            "log_probs": torch.tensor(list(found.values())),
        }

    def echo(self, ids: Ids) -> Tensors:
        """For each token but the first: its log-probability, and the likeliest tokens there.

        A token that the server does not score gets NaN, and alternatives that it does not list -1.
        """
        added = int(False not in self.dialect.starts and ids[0] != self.start)
        seen = [self.start] * added + list(ids)
        shown = [
            i for i, t in enumerate(seen) if not (self.dialect.hides_start and t == self.start)
        ]
        reply = self.ask(seen, echo=True, logprobs=self.dialect.top)
        count = reply.prompt_tokens - (len(seen) - len(shown))
        if not 0 <= len(reply.steps) - count <= reply.new_tokens:
            raise self._untrusted(f"{len(reply.steps)} log-probabilities for {count} tokens")
        steps = reply.steps[:count]
        if any(step.log_prob is None for step in steps[1:]):
            raise self._untrusted("no log-probability for some tokens")
        try:
            runs = list(self.vocabulary.matched([seen[i] for i in shown], [s.token for s in steps]))
        except ValueError:
            raise self._untrusted("the tokens of another text than it was sent") from None
        scores = [[math.nan, 0.0] for _ in seen]
        tops: list[dict[int, float]] = [{} for _ in seen]
        for ours, theirs in runs:
            values = [value for index in theirs if (value := steps[index].log_prob) is not None]
            for place in (shown[index] for index in ours if values):
                scores[place][0] = sum(values) / len(ours)
                if len(ours) == len(theirs) == 1:
                    top = steps[theirs[0]].top
                    scores[place][1], tops[place] = max(top.values(), default=0), self._known(top)
        log_prob, best = torch.tensor(scores[added + 1 :]).reshape(-1, 2).T
        if (log_prob > best + SLACK).any():
            raise self._untrusted("a token that is likelier than the likeliest")
        padded = [(list(top.items()) + [(-1, 0.0)] * TOP)[:TOP] for top in tops[added + 1 :]]
        return {
            "log_prob": log_prob.clone(),
            "best": best.clone(),
            "top": torch.tensor([[token for token, _ in top] for top in padded], dtype=torch.int32),
            "top_log_probs": torch.tensor([[value for _, value in top] for top in padded]),
        }

    def ask(self, prompt: Ids, **options: Any) -> Reply:
        """The prompt goes as text, which every server takes. To some, 0 tokens means no limit."""
        if self.dialect.adds_start and prompt[0] == self.start and len(prompt) > 1:
            prompt = prompt[1:]
        body: dict[str, Any] = {"model": self.dialect.model} if self.dialect.model else {}
        body |= PLAIN_SAMPLING if self.dialect.plain_sampling else {}
        body |= {"prompt": self.vocabulary.decode(prompt), "max_tokens": 1}
        body |= {"temperature": 0, "top_p": 1} | options
        content = self.connection.request("completions", body)
        try:
            choice, usage = content["choices"][0], content["usage"]
            counts = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
            return Reply("" + choice["text"], _steps(choice.get("logprobs") or {}), *counts)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise self._untrusted("a reply that is no valid completion") from None

    def _known(self, top: dict[str, float]) -> dict[int, float]:
        ids = self.vocabulary.ids
        return {ids[text]: top[text] for text in sorted(top, key=lambda t: -top[t]) if text in ids}

    def _untrusted(self, what: str) -> Untrusted:
        return Untrusted(f"{self.connection.name} returned {what}, so it can't be trusted.")


def _steps(found: dict[str, Any]) -> list[Step]:
    """In the API's own form, or in that of chats, which llama.cpp uses here too."""
    if "content" in found:
        rows = [
            (one["token"], one["logprob"], {t["token"]: t["logprob"] for t in one["top_logprobs"]})
            for one in found["content"] or []
        ]
    else:
        columns = (found.get(name) or [] for name in ("tokens", "token_logprobs", "top_logprobs"))
        rows = list(zip(*columns, strict=True))
    return [
        Step(
            "" + token,
            None if value is None else _log_prob(value),
            {text: _log_prob(other) for text, other in (top or {}).items() if other is not None},
        )
        for token, value, top in rows
    ]


def _log_prob(value: float) -> float:
    if not -math.inf < value <= SLACK:
        raise ValueError
    return float(value)
