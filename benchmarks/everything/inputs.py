"""The models and files, made once in SCRATCH. No setting was chosen on them."""

import json
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.audit import cases
from reticent import encrypted
from reticent.files.examples import read_examples

BERT = "google/bert_uncased_L-2_H-128_A-2"
CONVERTING = {"max_tokens": 16, "steps": 200}
CASE = cases.CASES["everything"] = cases.Case(
    "mixed", 2, 1e-3, 8, model=cases.PYTHIA, block=16, trained=4000, audited=4000, batch=32
)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@dataclass
class Inputs:
    data: Path
    scratch: Path

    def __post_init__(self):
        self.scratch.mkdir(parents=True, exist_ok=True)

    @cached_property
    def case(self):
        return cases.build("everything", self.data, self.scratch)

    @property
    def adapter(self):
        return self.case / "model"

    def records(self, name, count):
        return cases.read_jsonl(self.case / f"{name}.jsonl")[:count]

    def facts(self, count):
        rows = cases.read_jsonl(self.data / "counterfact/facts.jsonl")[::-1]
        subjects = {row["requested_rewrite"]["subject"]: row["requested_rewrite"] for row in rows}
        return list(subjects.values())[:count]

    def reviews(self, count):
        found = read_examples(self.data / "glue/sst2/train.tsv", labelled=True)
        rows = zip(found.texts[-count:], found.labels[-count:], strict=True)
        return [{"text": text, "label": label} for (text,), label in rows]

    @cached_property
    def converted(self):
        if not (folder := self.scratch / "converted").exists():
            rows = self.reviews(2000)
            encrypted.convert(BERT, rows, train=rows, truncate=True, out=folder, **CONVERTING)
        return folder


def timed(work):
    started = time.process_time()
    work()
    return time.process_time() - started
