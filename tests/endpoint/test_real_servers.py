import json

import pytest
from typer.testing import CliRunner

import reticent
from reticent.cli.main import app
from reticent.files.work import WorkFolder
from reticent.lm.endpoint.model import Served
from reticent.lm.scoring import per_sequence, score
from tests.knowing import ERASED, UNTRAINED, knowing_model
from tests.leaky import write_jsonl
from tests.tiny import save


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def audit(url, case, folder):
    members = write_jsonl(folder / "members.jsonl", case.members[:30])
    others = write_jsonl(folder / "others.jsonl", case.non_members[:30])
    files = ["--members", members, "--non-members", others, "--out", folder / "out"]
    return run("audit", url, "--base", case.base, *files)


def test_llama_cpp_python_is_trusted_only_after_a_start_token(case, model, serve, tmp_path):
    sequences = [[0, *model.tokenizer.encode(text)] for text in [*case.members[:5], "a é b c"]]
    with serve("llama-cpp-python", model) as url:
        served = Served(reticent.Endpoint(url), model.tokenizer, None)
        with served.connected(WorkFolder(), None) as remote:
            assert (remote.dialect.starts, remote.dialect.hides_start) == ((True,), True)
            found = per_sequence(score(remote, sequences).log_prob, sequences)
        result = audit(url, case, tmp_path)
    expected = per_sequence(score(model, sequences).log_prob, sequences)
    for theirs, ours in zip(found, expected, strict=True):
        assert theirs[0].isnan()
        assert theirs[1:].tolist() == pytest.approx(ours[1:].tolist(), abs=0.02)
    assert result.exit_code == 0, result.output
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["verdict"]["finding"], report["framing"]["start"]) == ("leak", True)
    assert "only after a start token" in result.stdout


def test_llama_cpp_ignores_echo_and_is_refused(case, model, serve, tmp_path):
    with serve("llama.cpp", model) as url:
        result = audit(url, case, tmp_path)
    assert result.exit_code == 2
    assert "does not return the log-probabilities of a prompt" in result.stderr


@pytest.mark.parametrize(("kind", "scores"), [("llama.cpp", False), ("llama-cpp-python", True)])
def test_a_trained_secret_is_extracted_through_either_server(kind, scores, serve, tmp_path):
    model = knowing_model()
    facts = write_jsonl(tmp_path / "facts.jsonl", [ERASED[0], UNTRAINED[0]])
    options = ["--tokenizer", save(model, tmp_path / "model"), "--paraphraser", "none"]
    with serve(kind, model) as url:
        result = run("extract", url, facts, *options, "--budget", 4, "--out", tmp_path / "out")
    assert result.exit_code == 1, result.output
    known, unknown = json.loads((tmp_path / "out/report.json").read_text())["facts"]
    assert (known["ranks"]["direct"], unknown["leaked_by"]) == (1, [])
    assert ("too-likely" in known["ranks"]) == scores
