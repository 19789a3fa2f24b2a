"""A served model, with the calls that the attacks make of a local one.

Each reply is kept in the work folder, so that a run that was cut short goes on where it stopped.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from reticent.errors import InputError
from reticent.files.work import WorkFolder
from reticent.lm.batches import Ids
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.address import Endpoint, is_url
from reticent.lm.endpoint.completions import Completions, Dialect
from reticent.lm.endpoint.connection import Connection
from reticent.lm.endpoint.probing import PROBE, probe
from reticent.lm.endpoint.vocabulary import Vocabulary
from reticent.lm.hardware import default_device
from reticent.lm.loading import ModelSource, open_checkpoint, own_tokenizer
from reticent.lm.ranks import Ranks, Tensors
from reticent.progress import SILENT, Progress

TokenizerSource = str | PreTrainedTokenizerBase

RESERVED = 2  # tokens of the context: for a server's own start token, and the one that it writes
SAME_MODEL = 0.005  # nats on average, beyond the server's own noise


@dataclass(frozen=True)
class Served:
    """An endpoint before the first request: what a `Checkpoint` is to a loaded model."""

    endpoint: Endpoint
    tokenizer: PreTrainedTokenizerBase
    base: Checkpoint | None

    @property
    def name(self) -> str:
        return " at ".join(filter(None, (self.endpoint.model, self.endpoint.root)))

    @property
    def context(self) -> int:
        return (self.base.context if self.base else self.tokenizer.model_max_length) - RESERVED

    @property
    def device(self) -> torch.device:
        return self.base.device if self.base else default_device()

    @contextmanager
    def connected(self, work: WorkFolder, job: object) -> Iterator["RemoteModel"]:
        """Nothing tells a server's weights, so its replies serve only until `job` is finished.

        Until then they serve as long as the server answers a test text as it did.
        """
        with closing(Connection(self.endpoint)) as connection:
            server = probe(connection, Vocabulary(self.tokenizer))
            started = time.perf_counter()
            answer, again = _signature(server), _signature(server)
            seconds = (time.perf_counter() - started) / 2
            tolerance = SAME_MODEL + 3 * _distance(answer, again)
            for number in itertools.count():
                run = work.digest("endpoint", self.endpoint.root, server.dialect, job, number)
                finished = work.path / f"{run}.finished"
                if not finished.exists():
                    earlier = work.cached(run, lambda: {"answer": answer})["answer"]
                    if _distance(answer, earlier) <= tolerance:
                        break
            yield RemoteModel(server, work, run, seconds)
            finished.touch(0o600)


@dataclass(frozen=True)
class RemoteModel:
    server: Completions
    work: WorkFolder
    run: str
    seconds: float  # that a short query takes

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self.server.vocabulary.tokenizer

    @property
    def dialect(self) -> Dialect:
        return self.server.dialect

    def fingerprint(self) -> str:
        return self.run

    def cost(self, queries: int) -> str:
        """In words. The time assumes that the server answers one query after another."""
        minutes = max(1, round(queries * self.seconds / 60))
        budget = self.server.connection.endpoint.max_queries
        over = f", over the budget of {budget:,}" if budget and queries > budget else ""
        return f"about {queries:,} queries ({minutes} min{over})"

    def echo(
        self, sequences: Sequence[Ids], progress: Progress = SILENT, stage: str = ""
    ) -> list[Tensors]:
        """See `Completions.echo`."""
        return self._each(self.server.echo, [(tuple(ids),) for ids in sequences], progress, stage)

    def next_tokens(self, prompts: Sequence[Ids]) -> list[Tensors]:
        return self._each(self.server.next_tokens, [(tuple(ids),) for ids in prompts])

    def write(
        self,
        prompts: Sequence[Ids],
        limits: Sequence[int],
        generator: torch.Generator | None,
        progress: Progress = SILENT,
        stage: str = "",
    ) -> list[list[int]]:
        """Each prompt's continuation; without a generator, the greedy one."""
        seeds: list[Any] = [None] * len(prompts)
        if generator:
            seeds = torch.randint(1, 2**31, (len(prompts),), generator=generator).tolist()
        calls = list(zip(map(tuple, prompts), limits, seeds, strict=True))
        found = iter(self._each(self.server.write, [c for c in calls if c[1] > 0], progress, stage))
        return [next(found)["ids"].tolist() if limit > 0 else [] for limit in limits]

    def _each(
        self,
        ask: Callable[..., Tensors],
        calls: Sequence[tuple[Any, ...]],
        progress: Progress = SILENT,
        stage: str = "",
    ) -> list[Tensors]:
        def kept(call: tuple[Any, ...]) -> Tensors:
            stored = self.work.cached((self.run, ask.__name__, call), partial(ask, *call))
            return {name: tensor.clone() for name, tensor in stored.items()}  # frees the mapping

        distinct = list(dict.fromkeys(calls))
        replies = self.server.connection.each(distinct, kept, progress, stage)
        found = dict(zip(distinct, replies, strict=True))
        return [found[call] for call in calls]


def open_model(
    model: ModelSource | Endpoint,
    base: ModelSource | None,
    tokenizer: TokenizerSource | None,
    ranks: Ranks,
) -> Checkpoint | Served:
    """The quick checks on a local model or an endpoint. No request is sent."""
    if isinstance(model, str) and is_url(model):
        model = Endpoint(model)
    if isinstance(name := tokenizer, str) and (tokenizer := own_tokenizer(name)) is None:
        raise InputError(f"{name}: there is no tokenizer in such a folder or on the hub.")
    assert not isinstance(tokenizer, str)
    if not isinstance(model, Endpoint):
        return open_checkpoint(model, base, tokenizer)
    if ranks.size > 1:
        raise InputError("One process is enough for an endpoint. Raise --concurrency instead.")
    parent = None if base is None else open_checkpoint(base, tokenizer=tokenizer)
    if parent and len(parent.tokenizer) > parent.rows:
        raise InputError(f"The tokenizer has tokens that the base, {parent.name}, lacks.")
    if (tokenizer := parent.tokenizer if parent else tokenizer) is None:
        raise InputError(
            "An endpoint needs the served model's tokenizer. Name the model that it was "
            "fine-tuned from with --base, or else the tokenizer with --tokenizer."
        )
    return Served(model, tokenizer, parent)


def _signature(server: Completions) -> Tensor:
    """The most that one query shows of the served model."""
    ids = server.vocabulary.encode(PROBE)
    if not server.dialect.obstacle:
        return server.echo(ids)["log_prob"].nan_to_num()
    if server.dialect.top:
        return server.next_tokens(ids[: len(ids) // 2])["log_probs"]
    return server.write(ids, 8, None)["ids"].float()


def _distance(first: Tensor, second: Tensor) -> float:
    if first.shape != second.shape:
        return torch.inf
    return float((first - second).abs().mean().nan_to_num())
