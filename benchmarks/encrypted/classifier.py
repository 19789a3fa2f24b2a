"""Fine-tune a BERT on SST-2 with transformers, convert it with its head, and compare the two.

python -m benchmarks.encrypted.classifier MODEL DATA OUT [--layers N] [--steps N] [--tuning N]

OUT gets `bert` and `converted`. The comparison is simulated, on the dev set.
"""

import argparse
import copy
import json
import time
from pathlib import Path

import torch
from transformers import AutoTokenizer, BertForSequenceClassification

from reticent import encrypted
from reticent.encrypted.conversion.optimising import optimise
from reticent.encrypted.conversion.tuning import shuffled
from reticent.encrypted.settings import STEPS
from reticent.files.examples import read_examples
from reticent.progress import SILENT

RATE = 3e-4


def read(path):
    examples = read_examples(path, labelled=True)
    return [text for (text,) in examples.texts], torch.tensor(list(map(int, examples.labels)))


def fine_tuned(name, tokenizer, texts, labels, layers, steps):
    """The embeddings stay frozen. Layers beyond the model's own start as copies of its last."""
    network = BertForSequenceClassification.from_pretrained(name, id2label={0: "0", 1: "1"})
    blocks = network.bert.encoder.layer
    blocks.extend([copy.deepcopy(blocks[-1]) for _ in range(len(blocks), layers)])
    network.config.num_hidden_layers = len(blocks)
    network.train().bert.embeddings.requires_grad_(False)
    batches = shuffled([[ids] for ids in tokenizer(texts).input_ids], seed=0)

    def loss():
        chosen = next(batches)
        batch = tokenizer([texts[i] for i in chosen], padding=True, return_tensors="pt")
        return network(**batch, labels=labels[chosen]).loss

    rates = [(weight, RATE) for weight in network.parameters() if weight.requires_grad]
    optimise(rates, loss, steps, "Fine-tuning", SILENT)
    return network.eval()


def main(model, data, out, layers, steps, tuning):
    torch.manual_seed(0)
    train, dev = (data / "glue" / "sst2" / f"{split}.tsv" for split in ("train", "dev"))
    tokenizer, bert = AutoTokenizer.from_pretrained(model), out / "bert"
    if not bert.exists():
        fine_tuned(model, tokenizer, *read(train), layers, tuning).save_pretrained(bert)
        tokenizer.save_pretrained(bert)
    started = time.process_time()
    converted = encrypted.convert(
        bert, train, out=out / "converted", truncate=True, steps=steps, memory=12
    )
    figures = {"convert cpu": round(time.process_time() - started), **converted.manifest.quality}

    texts, labels = read(dev)
    with torch.no_grad():
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        theirs = BertForSequenceClassification.from_pretrained(bert)(**batch).logits.argmax(1)
    ours = torch.tensor([int(p.label or -1) for p in encrypted.simulate(converted.folder, texts)])
    pairs = {"original": (theirs, labels), "twin": (ours, labels), "dev agreement": (ours, theirs)}
    figures |= {name: round(float((a == b).float().mean()), 4) for name, (a, b) in pairs.items()}
    print(json.dumps(figures | {"refused": int((ours < 0).sum())}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--layers", type=int, default=0, help="if more than the model's own")
    parser.add_argument("--steps", type=int, default=STEPS, help="of distillation")
    parser.add_argument("--tuning", type=int, default=2000, help="steps of fine-tuning")
    main(**vars(parser.parse_args()))
