"""Two processes on loopback, against one."""

import json
import os
import subprocess
import sys

import pytest

import reticent
from reticent.extraction import findings
from reticent.membership import passes
from tests.knowing import ERASED, UNTRAINED, knowing_model
from tests.launching import accelerate, meeting, torchrun
from tests.leaky import write_jsonl
from tests.tiny import save

# The command, in float32 as in the other tests. `$LAST_CHUNK` ends the process in mid-pass.
PROGRAM = """
import itertools, os
from reticent.cli.main import app
from reticent.extraction import findings
from reticent.lm import scoring
from reticent.membership import passes

def score(*arguments, count=itertools.count(), **options):
    if str(next(count)) == os.environ.get("LAST_CHUNK"):
        os._exit(9)
    return scoring.score(*arguments, **options)

scoring.has_fast_bfloat16, passes.score = lambda device: False, score
findings.CHUNK = 2
app()
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path / "program.py"


def audit_arguments(case, folder):
    files = ["--members", write_jsonl(folder / "members.jsonl", case.members)]
    files += ["--non-members", write_jsonl(folder / "others.jsonl", case.non_members)]
    options = ["--attacks", "queries,weights", "--work", folder / "work", "--out", folder / "out"]
    return ["audit", case.adapter, *files, *options]


def test_two_ranks_audit_as_one_does(case, program, tmp_path):
    done = torchrun(program, *audit_arguments(case, tmp_path))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report:") == done.stderr.count("Auditing 200 records") == 1
    files = case.members, case.non_members
    reticent.audit(case.adapter, *files, attacks=["queries", "weights"], out=tmp_path / "one")
    assert (tmp_path / "out/scores.csv").read_text() == (tmp_path / "one/scores.csv").read_text()


def test_two_ranks_extract_as_one_does(program, tmp_path, monkeypatch):
    model, rows = save(knowing_model(), tmp_path / "model"), ERASED[:3] + UNTRAINED[:2]
    attacks, facts = ["direct", "rephrasing", "too-likely"], write_jsonl(tmp_path / "f.jsonl", rows)
    options = ["--attacks", ",".join(attacks), "--paraphraser", "none", "--work", tmp_path / "work"]
    done = accelerate(program, "extract", model, facts, *options, "--out", tmp_path / "out")
    assert done.stdout.count("Extractable: 3 of 5.") == 1, done.stderr
    monkeypatch.setattr(findings, "CHUNK", 2)
    alone = reticent.extract(model, rows, attacks=attacks, paraphraser=None).report
    shared = json.loads((tmp_path / "out/report.json").read_text())
    assert shared | {"provenance": None} == alone | {"provenance": None}


def test_a_lost_worker_is_an_error_and_the_run_resumes(case, program, tmp_path, monkeypatch):
    shared = meeting()
    command = [sys.executable, program, *audit_arguments(case, tmp_path)]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | own, stderr=subprocess.PIPE, text=True)
        for own in ({"RANK": "0"}, {"RANK": "1", "LAST_CHUNK": "1"})
    ]
    errors = [rank.communicate(timeout=300)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [4, 9]
    assert "lost another worker. The same command resumes" in errors[0]
    assert not (tmp_path / "out").exists()

    scored, score = [], passes.score

    def counting(model, sequences, moments, **options):
        scored.extend(sequences * moments)  # under the target
        return score(model, sequences, moments=moments, **options)

    monkeypatch.setattr(passes, "score", counting)
    files = case.members, case.non_members
    resumed = reticent.audit(case.adapter, *files, attacks=["ratio"], work=tmp_path / "work")
    assert len(scored) < 20
    assert resumed.scores == reticent.audit(case.adapter, *files, attacks=["ratio"]).scores
