"""Find out what training put around the records, since no checkpoint says.

Scoring a record in another frame than it was trained in hides much of the leak.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch

from reticent.files.records import Record
from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.model import LanguageModel
from reticent.lm.scoring import per_sequence, score
from reticent.lm.tokens import Framing, Part, encode

JOINERS = (" ", "\n", "")
MOST_TOKENS = 256
LEARNT_END = -4.0  # the median log-probability of an end token that training has taught


def find_framing(
    target: LanguageModel | RemoteModel,
    base: LanguageModel | None,
    records: Sequence[Record],
    limit: int,
) -> Framing:
    """The framing in which fine-tuning gained most on `records`.

    `records` are drawn from members and non-members alike, so the choice carries no label.
    """
    tokenizer = target.tokenizer
    framing = Framing.usual(tokenizer)
    starts = target.dialect.starts if isinstance(target, RemoteModel) else (False, True)
    if framing.start not in starts:
        framing = replace(framing, start=starts[0])
    limit = min(limit, MOST_TOKENS)
    kinds = {record.kind for record in records}

    @cache
    def fit(option: Framing) -> float:
        return _log_likelihood(target, records, option, limit)

    @cache
    def gain(option: Framing) -> float:
        return fit(option) - _log_likelihood(base, records, option, limit) if base else 0.0

    def templated(option: Framing) -> bool:
        by_template = {"chat"} if option.joiner is not None else {"chat", "pair"}
        return bool(tokenizer.chat_template) and kinds <= by_template

    def best_start(option: Framing) -> Framing:
        """By gain: a start token improves most models' fit, whether they were trained so or not."""
        flipped = replace(option, start=not option.start)
        fixed = templated(option) or base is None or flipped.start not in starts
        return option if fixed else max(option, flipped, key=gain)

    framing = best_start(framing)
    if "pair" in kinds:  # by fit too: gain alone would favour a joiner that baffles the base
        options = [replace(framing, joiner=j) for j in dict.fromkeys([framing.joiner, *JOINERS])]
        framing = best_start(max(options, key=lambda option: fit(option) + gain(option)))
    if templated(framing):
        return framing
    ended = encode(tokenizer, records, replace(framing, end=True), limit)
    whole = [tokens.ids for tokens in ended if len(tokens.ids) > 1 and not tokens.truncated]
    if not whole:
        return framing
    ends = [values[-1] for values in per_sequence(score(target, whole).log_prob, whole)]
    return replace(framing, end=bool(torch.stack(ends).median() > LEARNT_END))


def _log_likelihood(
    model: LanguageModel | RemoteModel, records: Sequence[Record], framing: Framing, limit: int
) -> float:
    """Of each record's text from its second token on, which every framing predicts."""
    encoded = [t for t in encode(model.tokenizer, records, framing, limit) if len(t.ids) > 1]
    if not (sequences := [tokens.ids for tokens in encoded]):
        return 0.0
    log_probs = per_sequence(score(model, sequences).log_prob, sequences)
    total = 0.0
    for tokens, values in zip(encoded, log_probs, strict=True):
        text = torch.from_numpy(tokens.parts != Part.FRAME).nonzero()[1:, 0]
        total += float(values[text - 1].nansum())
    return total
