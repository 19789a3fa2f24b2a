import subprocess
import sys

import pytest
from typer.testing import CliRunner

import reticent
from reticent.cli.main import app
from reticent.membership.attacks import ATTACKS
from tests.leaky import write_jsonl


@pytest.fixture
def run(case, tmp_path):
    def invoke(*options, members=case.members, non_members=case.non_members):
        arguments = ["audit", case.adapter, "--quick", "--out", tmp_path / "out", *options]
        arguments += ["--members", write_jsonl(tmp_path / "members.jsonl", members)]
        if non_members:
            arguments += ["--non-members", write_jsonl(tmp_path / "others.jsonl", non_members)]
        return CliRunner().invoke(app, list(map(str, arguments)))

    return invoke


def test_the_estimate_comes_first_and_the_verdict_and_report_last(run, case, tmp_path):
    result = run(members=[*case.members, ""])
    assert result.exit_code == 0
    assert result.stderr.startswith("Auditing 200 records with 9 attacks: about")
    assert result.stdout.startswith("Leak. The model gives away its training records.")
    assert "members.jsonl: 1 empty." in result.stdout
    assert result.stdout.endswith(f"Report: {tmp_path / 'out/report.html'}\n")
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["report.html", "report.json", "scores.csv"]


@pytest.mark.parametrize(("bound", "status"), [(0.05, 1), (1, 0)])
def test_fail_above_gates_the_exit_status(run, bound, status):
    assert run("--fail-above", bound).exit_code == status


def test_files_that_differ_exit_with_3(run, case):
    assert run(non_members=[text.upper() for text in case.non_members]).exit_code == 3


def test_bad_input_exits_with_2_and_says_what_can_serve(run):
    result = run("--fail-above", 0.1, non_members=None)
    assert result.exit_code == 2
    assert "A validation or test split" in result.stderr


def test_without_non_members_only_recital_is_tested(run):
    result = run(non_members=None)
    assert result.exit_code == 3
    assert "by the base model" in result.stdout


def test_an_endpoints_options_are_refused_for_a_folder(run):
    assert "are for an endpoint" in run("--max-queries", 5).stderr


def test_an_earlier_report_is_not_overwritten(run):
    assert [run("--attacks", "loss").exit_code for _ in range(2)] == [0, 2]


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), RuntimeError("fault")])
def test_a_failure_does_not_pass_for_a_finding(run, monkeypatch, failure):
    def fail(*arguments, **options):
        raise failure

    monkeypatch.setattr(reticent, "audit", fail)
    assert run().exit_code == 4


def test_the_help_names_every_attack_and_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "reticent", "audit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in "".join(result.stdout.split()) for name in ATTACKS)
    assert "torch" not in result.stderr
    assert "numpy" not in result.stderr
