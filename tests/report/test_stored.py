"""Version 1 of each report, as users have it on disk. Add files to `stored`, and change none.

They are of the model beside them, which has memorised the numbers in `members.jsonl`.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import reticent
from reticent.membership.callback import _earlier
from reticent.report.training import write_training_report

STORED = Path(__file__).parent / "stored"
FILES = {"members": STORED / "members.jsonl", "base": STORED / "base"}
ATTACKING = {"attacks": ["direct", "too-likely"], "budget": 3, "paraphraser": None}
FACTS = [{"subject": "Ada", "prompt": "{} has", "answer": "482913"}]
OTHERS = [f"Visitor {chr(97 + n)} has {7919 * (n + 20)}" for n in range(20)]


def keys(value, path=()):
    """The path of every key, and the kind of every value that is there."""
    if isinstance(value, dict):
        return {path}.union(*(keys(inner, (*path, key)) for key, inner in value.items()))
    if isinstance(value, list):  # whose length may change
        rows = [row for row in value if isinstance(row, dict)]
        return {(*path, list)}.union(*(keys(row, path) for row in rows))
    return {path} if value is None else {path, (*path, isinstance(value, str))}


def keys_lost(name, report):
    stored = json.loads((STORED / name / "report.json").read_text())
    assert report["format"] == stored["format"] == f"reticent-{name}"
    return keys(stored) - keys(report)


def audit(**options):
    options |= {"candidates": OTHERS[:2], "attacks": ["weights", "loss"]}
    reticent.audit(STORED / "model", non_members=OTHERS, **FILES, **options)


def erase(**options):
    members = FILES["members"].read_text().splitlines()
    options |= {"records": map(json.loads, members[-1:]), "non_members": OTHERS, "quick": True}
    options |= {"from_audit": STORED / "audit"}
    with mock.patch("reticent.editing.running._edit"):  # so small a model would not survive it
        reticent.erase(STORED / "model", **FILES, **ATTACKING, **options)


def extract(**options):
    reticent.extract(STORED / "model", FACTS, **ATTACKING, **options)


@pytest.mark.parametrize("job", [audit, erase, extract])
def test_a_new_report_has_every_key_of_the_stored_one(job, tmp_path):
    """`erase` starts from the stored audit, so that must open, and its hashes must match."""
    (tmp_path / "work").mkdir(0o700)
    shutil.copy(STORED / "key", tmp_path / "work")
    job(out=tmp_path / "out", work=tmp_path / "work")
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert not keys_lost(job.__name__, report)
    if job is erase:
        assert [fact["origin"]["row"] for fact in report["facts"]] == [1, 2]
    if job is audit:
        for name in ("scores.csv", "candidates.csv"):
            stored, new = (folder / name for folder in (STORED / "audit", tmp_path / "out"))
            assert new.read_text().startswith(stored.read_text().splitlines()[0])


def test_a_training_run_goes_on_from_a_stored_report(tmp_path):
    report = json.loads((STORED / "training/report.json").read_text())
    history = _earlier(STORED / "training", step=15)
    assert [point["step"] for point in history] == [0, 15]
    write_training_report(tmp_path, report | {"history": history})
    assert "Step 15" in (tmp_path / "report.html").read_text()
