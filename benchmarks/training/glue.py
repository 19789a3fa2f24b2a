"""GLUE dev scores from the twin, and the share of the ranges that each run used. All simulated.

python -m benchmarks.training.glue HEADLESS_CONVERTED DATA [--steps N] [--seeds N] VARIANT...

A variant is head, last (LoRA on the last layer), lora-gaussian, full-gaussian, or with
--softmax WEIGHTS from `benchmarks.training.softmax`, lora-softmax or full-softmax.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from sklearn.metrics import accuracy_score, matthews_corrcoef

from reticent.encrypted import Converted
from reticent.encrypted.lessons import read_lesson
from reticent.encrypted.model.labels import known_labels
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.training.course import Course
from reticent.encrypted.training.graph.network import Variant
from reticent.encrypted.training.recipe import Recipe
from reticent.encrypted.training.twin import TwinRun
from reticent.encrypted.trials import Trial
from reticent.errors import InputError
from reticent.files.examples import read_examples
from reticent.progress import SILENT

TASKS = "cola", "mrpc", "rte", "stsb", "sst2"


def source(data, task, split):
    path = data / "glue" / task / f"{split}.tsv"
    if task != "cola":
        return path
    lines = (line.split("\t") for line in path.read_text().splitlines())  # it has no header
    return [{"text": cells[3], "label": cells[1]} for cells in lines]


def score(task, trial, dev):
    """Matthews' correlation for CoLA, Pearson's for STS-B, else accuracy."""
    found = trial.predict(trial.converted.embedder.tokenize(dev, True))
    labels, truth = trial.coding.task.labels, known_labels(dev, trial.coding.task)
    if labels:
        measure = matthews_corrcoef if task == "cola" else accuracy_score
        value = measure(truth, [labels.index(p.label) if p.label else -1 for p in found])
    else:
        value = np.corrcoef([p.score if p.label else trial.coding.task.mean for p in found], truth)[
            0, 1
        ]
    return {"score": round(100 * value, 1), "refused": sum(not p.label for p in found)}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("converted", type=Converted)
    parser.add_argument("data", type=Path)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--softmax")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    converted, manifest = given.converted, given.converted.manifest
    torch.set_flush_denormal(True)
    for task in TASKS:
        dev = read_examples(source(given.data, task, "dev"), labelled=True)
        train = [row.cells for row in read_examples(source(given.data, task, "train")).rows]
        for seed in range(given.seeds):
            for name in given.variants:
                model = converted.model
                if softmax := name.endswith("softmax"):
                    arrays = safetensors.numpy.load_file(given.softmax)
                    model = Transformer.of(arrays, manifest.head_width, manifest.squarings)
                layers = {"head": "none", "last": "last"}.get(name, "all")
                recipe = Recipe.of(layers=layers, steps=given.steps, seed=seed)
                lesson = read_lesson(converted, train, recipe, (), None, None, True, SILENT)
                variant, order = (
                    Variant(softmax=softmax, full=name.startswith("full")),
                    lesson.order,
                )
                course = Course(model, converted.embedder.max_tokens, order.outputs, order, variant)
                trial = Trial(converted, order, lesson.coding, TwinRun(course))
                try:
                    trial.learn(lesson, SILENT)
                    figures = score(task, trial, dev) | {
                        "range": round(max(trial.ranges.values()), 2)
                    }
                except InputError as refusal:
                    figures = {"refusal": str(refusal)}
                print(
                    json.dumps({"task": task, "variant": name, "seed": seed} | figures), flush=True
                )


if __name__ == "__main__":
    main()
