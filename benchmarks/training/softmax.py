"""The weights of a BERT converted like any other, but keeping its softmax attention.

python -m benchmarks.training.softmax MODEL TEXT STEPS OUT.safetensors
"""

import sys

import safetensors.torch
import torch

from reticent.encrypted.conversion import distilling, initial
from reticent.encrypted.conversion.practice import Practice
from reticent.encrypted.conversion.teacher import load_teacher
from reticent.encrypted.model.ranges import LEAST_SQUARINGS
from reticent.encrypted.model.twin import TrainingTwin
from reticent.encrypted.settings import MAX_TOKENS
from reticent.encrypted.training.graph.functions import SCORE_REACH
from reticent.files.examples import read_examples
from reticent.progress import SILENT

GAIN = -(2**LEAST_SQUARINGS)  # from the circuit's z to a score


class SoftmaxTwin(TrainingTwin):
    """Stands in for the kernel's steps, so that the conversion runs unchanged."""

    def distances(self, queries, keys, head_width):
        q, k = (a.unflatten(2, (-1, head_width)) for a in (queries, keys))
        return -2 * torch.einsum("rihf,rjhf->rhij", q, k)

    def witness_largest(self, a):
        self.distances_seen.append(a)
        return a

    def complement(self, a):
        return (GAIN * a - 1e4 * (1 - self.mask[:, None, None])).softmax(-1)

    def square(self, a):
        return a if a.ndim == 4 else a.square()

    def penalty(self):
        largest = torch.stack([(GAIN * z).abs().flatten(1).amax(1) for z in self.distances_seen])
        return (3 * largest / SCORE_REACH - 1).relu().square().log1p().mean(1).sum()


if __name__ == "__main__":
    name, text, steps, out = sys.argv[1:]
    initial.TrainingTwin = distilling.TrainingTwin = SoftmaxTwin
    initial._SHRINK = 1
    teacher = load_teacher(name, MAX_TOKENS)
    rows = [
        [piece for piece in row if piece]
        for row in teacher.embedder.tokenize(read_examples(text), True)
    ]
    practice = Practice(rows, teacher.embedder, 0)
    model = initial.initial_model(teacher, teacher.embedder.frame(practice.draw(384)))
    distilling.distil(model, teacher, practice, int(steps), SILENT)
    safetensors.torch.save_file({k: a.detach() for k, a in model.arrays().items()}, out)
