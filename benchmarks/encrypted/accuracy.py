"""The twin against the original BERT, each with rank-2 LoRA on Q, K and V and a linear head.

python -m benchmarks.encrypted.accuracy MODEL HEADLESS_CONVERTED DATA RUNS.jsonl

All of it is simulated, in plaintext. Each model gets the learning rate with the best mean score,
over the tasks, on rows held out of the training files; the first seed decides. The table is then
from the dev sets. A row that leaves a range counts as wrong (for STS-B, as the mean score).
Finished runs are kept in RUNS.jsonl, and are not made again.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch.nn.functional import linear, scaled_dot_product_attention

from reticent.encrypted import Converted
from reticent.encrypted.conversion.calibrating import calibrate
from reticent.encrypted.conversion.optimising import optimise
from reticent.encrypted.conversion.quality import hold_out, score
from reticent.encrypted.conversion.teacher import load_teacher
from reticent.encrypted.conversion.tuning import new_head, shuffled, task_loss
from reticent.encrypted.model.circuit import forward
from reticent.encrypted.model.labels import read_labels
from reticent.encrypted.model.ranges import ranges_of
from reticent.encrypted.model.running import in_batches, run_twin, tensors
from reticent.encrypted.model.twin import TrainingTwin
from reticent.encrypted.model.weights import LowRank
from reticent.files.examples import read_examples
from reticent.progress import SILENT

TASKS = ("sst2", "mrpc", "rte", "stsb")
NAMES = ("query", "key", "value")
RANK, STEPS, BATCH, SEEDS = 2, 1000, 16, range(5)
RATES = (0.002, 0.005, 0.0125)


class Dataset:
    """`splits` has the rows and the targets of train, held (out of the training file) and dev."""

    def __init__(self, folder, embedder):
        def read(split):
            examples = read_examples(folder / f"{split}.tsv", labelled=True)
            task, targets = read_labels(examples)
            return task, embedder.tokenize(examples, True), torch.from_numpy(targets)

        self.embedder, (self.task, rows, targets) = embedder, read("train")
        own, held = (([rows[i] for i in side], targets[side]) for side in hold_out(rows, 0))
        self.splits = {"train": own, "held": held, "dev": read("dev")[1:]}

    def train(self, weights, run, rate, seed):
        rows, targets = self.splits["train"]
        batches = shuffled(rows, seed, BATCH)

        def loss():
            chosen = next(batches)
            outputs, penalty = run(self.embedder.frame([rows[i] for i in chosen]))
            return task_loss(outputs, targets[chosen]) + penalty

        optimise([(weight, rate) for weight in weights], loss, STEPS, "Training", SILENT)

    def score(self, split, predict):
        rows, truth = self.splits[split]
        outputs, refused = predict(rows)
        outputs[refused] = 0
        wanted = truth.masked_fill(refused, -1) if self.task.labels else truth
        return {split: 100 * score(outputs, wanted), f"{split} refused": int(refused.sum())}


def first_token(bert, x, mask):
    """BERT's own modules, without the last layer's other tokens, which nothing reads."""
    for block in (blocks := bert.encoder.layer):
        own, asking = block.attention.self, x[:, :1] if block is blocks[-1] else x
        projected = own.query(asking), own.key(x), own.value(x)
        heads = (a.unflatten(2, (own.num_attention_heads, -1)).transpose(1, 2) for a in projected)
        gathered = scaled_dot_product_attention(*heads, attn_mask=mask.bool()[:, None, None])
        z = block.attention.output(gathered.transpose(1, 2).flatten(2), asking)
        x = block.output(block.intermediate(z), z)
    return x[:, 0]


def original(name, data, rate, seed):
    embedder, teacher = data.embedder, load_teacher(name, data.embedder.max_tokens)
    config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=NAMES)
    bert = inject_adapter_in_model(config, teacher.network)
    head = new_head(data.task, bert.config.hidden_size)

    def run(framed):
        return linear(first_token(bert, *tensors(embedder, framed)), *head), 0

    data.train([*head, *(w for w in bert.parameters() if w.requires_grad)], run, rate, seed)
    sample = embedder.frame(data.splits["held"][0][:BATCH])
    whole = linear(teacher.run(sample).last_hidden_state[:, 0], *head)
    torch.testing.assert_close(run(sample)[0], whole, atol=1e-3, rtol=1e-3)

    def predict(rows):
        outputs = in_batches(lambda framed: run(framed)[0], embedder, rows)
        return outputs, torch.zeros(len(rows), dtype=torch.bool)

    return predict


def twin(folder, data, rate, seed):
    embedder, model = data.embedder, Converted(folder).model.mapped(torch.tensor)

    def adapter():
        down = (2 * torch.rand(RANK, model.width) - 1) / model.width**0.5  # as peft does
        return LowRank(down, torch.zeros(model.width, RANK))

    layers = tuple(replace(x, adapters={n: adapter() for n in NAMES}) for x in model.layers)
    model = replace(model, layers=layers, head=new_head(data.task, model.width))

    def run(framed):
        x, mask = tensors(embedder, framed)
        ops = TrainingTwin(mask)
        return forward(ops, model, x)[:, 0], ops.penalty()

    weights = [*model.head, *(w for x in layers for pair in x.adapters.values() for w in pair)]
    data.train(weights, run, rate, seed)
    fitted = calibrate(model, embedder, data.splits["train"][0][:2000])
    ranges = ranges_of([x.squarings for x in fitted.model.layers], fitted.activation_limits)

    def predict(rows):
        outputs, witnesses = run_twin(fitted.model, embedder, rows)
        return outputs, ~(witnesses <= torch.tensor([r.limit for r in ranges])).all(1)

    return predict


def main(name, folder, data, log):
    embedder, log = Converted(folder).embedder, Path(log)
    datasets = {task: Dataset(Path(data, "glue", task), embedder) for task in TASKS}
    log.touch()
    done = {tuple(run["run"]): run for run in map(json.loads, log.read_text().splitlines())}

    def result(fit, model, task, rate, seed):
        if (key := (model, task, rate, seed)) not in done:
            torch.manual_seed(seed)
            dataset, started = datasets[task], time.process_time()
            predict = fit(model, dataset, rate, seed)
            scores = dataset.score("held", predict) | dataset.score("dev", predict)
            done[key] = {"run": key, **scores, "cpu": time.process_time() - started}
            with log.open("a") as file:
                print(json.dumps(done[key]), file=file)
        return done[key]

    for side in (original, name), (twin, folder):
        held = {r: mean(result(*side, t, r, SEEDS[0])["held"] for t in TASKS) for r in RATES}
        rate = max(held, key=held.get)
        print(side[0].__name__, {r: round(x, 2) for r, x in held.items()}, "held out", flush=True)
        for task in TASKS:
            runs = [result(*side, task, rate, seed) for seed in SEEDS]
            scores, refused = [r["dev"] for r in runs], sum(r["dev refused"] for r in runs)
            print(f"  {task} {mean(scores):.2f} ± {stdev(scores):.2f}, {refused} refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
