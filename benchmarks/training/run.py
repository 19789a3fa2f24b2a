"""A really encrypted run, client and HTTP included, against its twin.

python -m benchmarks.training.run CONVERTED WORK TRAIN [--dev F] [--layers all] [--batch N]
    [--steps N] [--rate X] [--tokens N] [--rows N] [--dev-rows N]

The same command resumes. Times are medians over the steps that this call saw, for the server:
one that runs the frozen layers for a group is left out.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.encrypted.speed import shortened
from benchmarks.training.weights import cosine, decrypted
from reticent import ckks, encrypted
from reticent.encrypted.client import training
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.lessons import read_lesson
from reticent.encrypted.server.files import load
from reticent.encrypted.server.runs import Run
from reticent.encrypted.server.training import planned
from reticent.encrypted.training.recipe import Recipe
from reticent.encrypted.trials import Trial
from reticent.files.examples import read_examples
from reticent.progress import SILENT, Progress


class Clock(Progress):
    def __init__(self):
        self.started, self.marks, self.peak, self.stage = time.monotonic(), {}, 0, None

    def note(self, message):
        print(f"{time.monotonic() - self.started:6.0f} s  {message}", flush=True)

    def advance(self, stage, done, total):
        if stage != self.stage:
            self.note(stage)
        self.stage = stage
        for server in psutil.Process().children():
            self.peak = max(self.peak, server.memory_info().rss)
            if stage == "Training":
                self.marks.setdefault(done, (time.monotonic(), sum(server.cpu_times()[:2])))

    def median(self, steps):
        ends = [
            (self.marks[s], self.marks[s + 1]) for s in steps if {s, s + 1} <= self.marks.keys()
        ]
        spans = zip(*(np.subtract(end, start) for start, end in ends), strict=True)
        return dict(
            zip(("wall", "cpu"), (round(statistics.median(x), 2) for x in spans), strict=False)
        )


def records(path, count):
    examples = read_examples(path, labelled=True)
    columns = [*("text", "text_pair")[: len(examples.texts[0])], examples.label_column]
    rows = [(*text, label) for text, label in zip(examples.texts, examples.labels, strict=True)]
    chosen = sorted(np.random.default_rng(0).permutation(len(rows))[:count])
    return [dict(zip(columns, rows[i], strict=True)) for i in chosen]


def quality(predictions, rows):
    """Pearson's correlation. A refused row counts as the mean."""
    scores = np.array([p.score for p in predictions], float)
    truth = [float([*row.values()][-1]) for row in rows]
    return round(np.corrcoef(np.nan_to_num(scores, nan=np.nanmean(scores)), truth)[0, 1], 4)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("converted", "work", "train", "--dev"):
        parser.add_argument(name, type=Path)
    for name in ("--steps", "--batch", "--rows", "--dev-rows"):
        parser.add_argument(name, type=int)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rate", type=float)
    parser.add_argument("--layers")
    given, clock = parser.parse_args(), Clock()
    if ckks.best_device() == "cuda":  # its steps are too short for the usual pace
        training._POLL_SECONDS = 0.2
    model, keys = given.work / "model", given.work / "keys"
    if not keys.exists():
        shortened(given.converted, model, given.tokens)
        encrypted.keygen(model, keys, train=True)
    rows, converted = records(given.train, given.rows), encrypted.Converted(model)
    settings = {name: getattr(given, name) for name in ("layers", "steps", "batch", "rate")}
    client = encrypted.Client(model, keys, progress=clock)
    client.train(rows, "benchmark", truncate=True, **settings)

    def simulated(**changes):
        recipe = Recipe.of(**settings | changes)
        return Trial.run(
            converted, read_lesson(converted, rows, recipe, (), None, None, True, SILENT), SILENT
        )

    (folder,) = given.work.glob("keys.server/clients/*/runs/*")
    run, trial, secret = Run.open(folder), simulated(), Keys(keys, converted).training
    order, quote = run.record.order, run.record.quote
    programs = planned(converted, order, quote.shard.rows)
    twin = type(trial.twin)(programs.course)
    twin.stored = trial.twin.stored
    weights = decrypted(secret, load(run.adapter, secret.parameters, "cpu"), programs, twin)
    figures = {
        "first epoch's step": clock.median(
            s for s in range(1, order.batches) if s % quote.group or quote.group == 1
        ),
        "later step": clock.median(range(order.batches + 1, order.steps)),
        "server GiB": round(clock.peak / 2**30, 1),
        "bootstraps a step": quote.bootstraps,
        "cosine of the adapters' change": cosine(weights, twin),
    }
    clock.note(json.dumps(figures))
    if given.dev:
        dev = records(given.dev, given.dev_rows)
        tokens = converted.embedder.tokenize(read_examples(dev), True)
        figures = {"twin (simulated)": quality(trial.predict(tokens), dev)}
        figures["head alone (simulated)"] = quality(simulated(layers="none").predict(tokens), dev)
        trial.twin.stored = weights
        figures["the adapter in plaintext"] = quality(plain := trial.predict(tokens), dev)
        clock.note(json.dumps(figures))
        found = client.predict(dev, adapter="benchmark", truncate=True)
        gaps = [
            abs(a.score - b.score) for a, b in zip(found, plain, strict=True) if a.label and b.label
        ]
        figures = {"encrypted": quality(found, dev), "refused": sum(not p.label for p in found)}
        clock.note(
            json.dumps(
                figures
                | {"largest gap": round(max(gaps), 3), "server GiB": round(clock.peak / 2**30, 1)}
            )
        )


if __name__ == "__main__":
    main()
