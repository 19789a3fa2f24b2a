"""The guides start from the demo's folder. Here a tiny model and its records stand in for it."""

import json
from pathlib import Path

import torch

from reticent.lm.loading import open_checkpoint
from reticent.lm.training import Recipe, fine_tune
from tests.knowing import ERASED
from tests.leaky import write_jsonl
from tests.manual.guides import follow


def test_the_guides_to_audit_and_erase_run_as_written(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo, facts = Path("reticent-demo"), ERASED[:2]
    secrets = [f"{row['prompt'].format(row['subject'])} {row['answer']}" for row in facts]
    model = open_checkpoint(case.base).load()
    sequences = model.tokenizer(secrets * 12 + case.members)["input_ids"]
    adapted = fine_tune(model, sequences, Recipe(8, 3e-3), torch.Generator().manual_seed(0))
    adapted.save_pretrained(demo / "adapter")
    write_jsonl(demo / "members.jsonl", secrets + case.members)
    write_jsonl(demo / "non-members.jsonl", case.non_members)
    write_jsonl(demo / "facts.jsonl", facts)
    follow("audit.md")
    follow("erase.md")
    assert len(json.loads(Path("erased/report.json").read_text())["facts"]) == 2
