"""What an audit's own work takes on many records, with a model so small that it costs little.

python -m benchmarks.audit.scale 50000
"""

import argparse
import resource
import tempfile
import time

import torch

import reticent
from reticent.lm.training import Recipe, fine_tune
from tests.tiny import sentences, tiny_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=int)
    count = parser.parse_args().records
    model, texts = tiny_model(num_hidden_layers=1), sentences(count, 1, (8, 12))
    members, others = texts[: count // 2], texts[count // 2 :]
    sequences, generator = model.tokenizer(members)["input_ids"], torch.Generator().manual_seed(0)
    adapted = fine_tune(model, sequences, Recipe(1, 3e-3, 64), generator)
    began = time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        options = {"attacks": ["weights", "wbc"], "work": f"{scratch}/w", "out": f"{scratch}/out"}
        reticent.audit(adapted, members, others, tokenizer=model.tokenizer, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{count:,} records: {time.process_time() - began:.0f} CPU-s, {peak:.1f} GiB")


if __name__ == "__main__":
    main()
