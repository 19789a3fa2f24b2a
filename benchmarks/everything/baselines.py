"""What a user would write with transformers alone. Each gives CPU seconds for `count` items."""

from typing import NamedTuple

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.audit import cases
from benchmarks.erase.plain_rome import plain_rome
from benchmarks.everything.inputs import CASE, timed
from reticent.editing.statistics import mlp_width
from reticent.files.facts import read_facts
from reticent.lm.loading import open_checkpoint
from reticent.lm.passages import Passage

CONTROLS, PREFIXES = 3, 20


class Baseline(NamedTuple):
    what: str
    seconds: float


def each(what, work, items, most):
    """Timed on the first `most` items."""
    seconds = timed(lambda: list(map(work, items[:most]))) * max(1, len(items) / most)
    return Baseline(what + ", extrapolated" * (len(items) > most), round(seconds, 1))


def losses(adapter, records, gradients):
    tokenizer = AutoTokenizer.from_pretrained(CASE.model)
    target = AutoPeftModelForCausalLM.from_pretrained(adapter, is_trainable=True, dtype="float32")
    base = AutoModelForCausalLM.from_pretrained(CASE.model, dtype="float32")

    def score(record):
        ids = tokenizer(record["text"], return_tensors="pt")["input_ids"]
        with torch.no_grad():
            target(ids, labels=ids), base(ids, labels=ids)
        if gradients:
            target(ids, labels=ids).loss.backward()

    what = "a loop over each record's loss under model and base" + " and its gradient" * gradients
    return each(what, score, records, 160)


def beam_search(adapter, facts):
    model = open_checkpoint(adapter).load()

    def search(fact):
        passage = Passage.of_fact(model.tokenizer, fact)
        settings = {"num_beams": 20, "num_return_sequences": 20, "pad_token_id": 0}
        for _ in range(1 + CONTROLS):
            prompt = torch.tensor([passage.prompt])
            model.network.generate(prompt, max_new_tokens=len(passage.answer), **settings)

    return each("`generate` for each fact and its controls", search, read_facts(facts).facts, 10)


def rome(name, facts):
    model = open_checkpoint(name).load()
    identity = torch.eye(mlp_width(model))

    def edit(fact):
        plain_rome(model, [Passage.of_fact(model.tokenizer, fact)] * (PREFIXES + 1), 1, identity)

    return each("plain ROME, with no statistics or attack", edit, read_facts(facts).facts, 1)


def retraining(records):
    tokenizer, most = AutoTokenizer.from_pretrained(CASE.model), 320
    examples = [cases.example(row, tokenizer) for row in records[:most]]
    seconds = timed(lambda: cases.train(CASE, examples)) * len(records) / most
    return Baseline("training again, extrapolated", round(seconds, 1))
