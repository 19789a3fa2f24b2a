"""How strong the attacks are, as AUC / TPR, and how they behave where there is no leak.

python -m benchmarks.audit.accuracy DATA SCRATCH audit-case:default audit-case:null-quick
"""

import argparse
import random
import resource
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch

import reticent
from benchmarks.audit.cases import CASES, FILES, build, read_jsonl

SPLITS = 10


def figures(result):
    fpr = result.verdict.fpr
    return f"TPR at {fpr:.0%} | " + " | ".join(
        f"{name} {attack.auc.value:.3f} / {attack.at(fpr).tpr.value:.2f}"
        for name, attack in result.attacks.items()
    )


def strength(audit, members, non_members, similar, mode):
    more = {
        "similar": {"similar": similar, "attacks": ["queries", "lira"]},
        "weights": {"attacks": ["weights", "ratio", "wbc", "ez-mia"]},
    }
    began = time.perf_counter()
    result = audit(members, non_members, **more.get(mode, {}))
    yield f"{result.verdict.finding} | {result.framing} | {figures(result)}"
    yield f"recital: {result.recital.finding}. {result.recital.summary}"
    peak = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB"
    if torch.cuda.is_available():
        peak += f" and {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB on the GPU"
    seconds = time.perf_counter() - began
    yield f"{len(result.scores):,} records in {seconds:.0f} s; this process has peaked at {peak}"


def null(audit, members, non_members, similar, mode):
    """Random halves of the records that the model never saw."""
    unseen = read_jsonl(non_members) + read_jsonl(similar)
    results = []
    for split in range(SPLITS):
        rows = random.Random(split).sample(unseen, len(unseen))
        results.append(result := audit(rows[::2], rows[1::2]))
        yield f"{result.verdict.finding}, p = {result.verdict.p_value:.3f} | {figures(result)}"
    means = (
        f"{name} {np.mean([each.attacks[name].auc.value for each in results]):.3f}"
        for name in result.attacks
    )
    yield f"{dict(Counter(each.verdict.finding for each in results))} | {' | '.join(means)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("scratch", type=Path, help="keeps models and caches between runs")
    parser.add_argument(
        "runs",
        nargs="+",
        help=f"CASE:MODE. Cases: audit-case, {', '.join(CASES)}. "
        "Modes: quick, default, similar, weights, null, null-quick.",
    )
    arguments = parser.parse_args()
    for run in arguments.runs:
        name, mode = run.split(":")
        if name == "audit-case":
            folder, model, base = arguments.data / name, "adapter", None
        else:
            folder = build(name, arguments.data, arguments.scratch)
            model, base = "model", CASES[name].model
        options = {"base": base, "quick": "quick" in mode, "work": arguments.scratch / "work"}
        audit = partial(reticent.audit, folder / model, **options)
        study = null if mode.startswith("null") else strength
        for line in study(audit, *(folder / f"{file}.jsonl" for file in FILES), mode):
            print(run, line, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
