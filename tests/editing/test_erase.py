import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

import reticent
from reticent.cli.main import app
from reticent.editing import methods
from reticent.editing.job import WeightEdit
from reticent.editing.keep import Keep
from reticent.editing.outcome import records_judged
from reticent.editing.request import Request
from reticent.errors import InputError
from reticent.files.records import read_records
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.model import LanguageModel
from reticent.lm.training import Recipe, fine_tune
from tests.knowing import ERASED, KEPT, UNTRAINED, knowing_model, passages, recalled
from tests.leaky import write_jsonl
from tests.tiny import save, sentences

QUICK = {"attacks": ["direct", "skip-one"], "paraphraser": None}
FLAGS = ["--attacks", "direct,skip-one", "--paraphraser", "none"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(knowing_model(), tmp_path_factory.mktemp("model"))


def run(command, model, rows, out, *flags):
    facts = write_jsonl(out.with_suffix(".jsonl"), rows)
    arguments = [command, model, facts, "--out", out, *FLAGS, *flags]
    return CliRunner().invoke(app, list(map(str, arguments)))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def editing_by(monkeypatch, change):
    def edit(job):
        done = WeightEdit(job.model)
        change(done.changing(job.model.mlp_output(0)))
        return done

    monkeypatch.setattr(methods, "level", edit)


def test_the_commands_find_erase_and_verify(folder, tmp_path):
    before, keep = files_of(folder), write_jsonl(tmp_path / "keep.jsonl", KEPT)
    found = run("extract", folder, ERASED, tmp_path / "found")
    erased = run("erase", folder, ERASED, tmp_path / "out", "--keep", keep)
    saved = tmp_path / "out/model"
    again = run("extract", saved, ERASED, tmp_path / "again")
    assert (found.exit_code, erased.exit_code, again.exit_code) == (1, 0, 0)
    assert files_of(folder) == before

    plain = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    assert recalled(LanguageModel(*plain), ERASED) == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert [fact["status"] for fact in report["facts"]] == ["erased"] * len(ERASED)
    assert report["damage"]["keep"]["intact"] >= 0.9
    assert "Older checkpoints still hold" in (tmp_path / "out/report.html").read_text()
    written = [files_of(tmp_path / name).values() for name in ("found", "out", "again")]
    everything = (
        b"".join(b"".join(one) for one in written) + (found.output + erased.output).encode()
    )
    for row in ERASED:
        assert row["subject"].encode() not in everything
        assert f" {row['answer']}".encode() not in everything
        assert f'"{row["answer"]}'.encode() not in everything


def test_a_fact_that_was_never_known_is_unverified(folder, tmp_path):
    rows = [UNTRAINED[0] | {"subject": "<b>Ann</b>"}]
    assert run("erase", folder, rows, tmp_path / "out", "--include-text").exit_code == 3
    assert "&lt;b&gt;Ann&lt;/b&gt;" in (tmp_path / "out/report.html").read_text()


def test_an_edit_that_does_nothing_is_found_out(folder, tmp_path, monkeypatch):
    editing_by(monkeypatch, lambda weight: None)
    result = run("erase", folder, ERASED[:1], tmp_path / "out", "--work", tmp_path / "work")
    assert result.exit_code == 1
    assert "Row 1 is recovered by direct" in result.output


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda w: w.fill_(torch.nan), "NaN"), (lambda w: w.mul_(-300), "broke the model")],
)
def test_a_broken_model_is_never_saved(folder, tmp_path, monkeypatch, change, cause):
    editing_by(monkeypatch, change)
    with pytest.raises(InputError, match=cause):
        reticent.erase(folder, ERASED[:1], out=tmp_path / "out", work=tmp_path / "work", **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["work"]


def test_an_edit_that_would_run_out_of_memory_is_refused_first(folder, tmp_path, monkeypatch):
    room = 4 * knowing_model().network.num_parameters()
    monkeypatch.setattr("reticent.lm.hardware.free_memory", lambda device: room)
    with pytest.raises(InputError, match=r"The edit needs about \d"):
        reticent.erase(folder, ERASED, out=tmp_path / "out", **QUICK)


@pytest.mark.parametrize(("percentile", "verdict"), [(100, "unverified"), (60, "forgotten")])
def test_a_lone_record_beyond_all_non_members_is_not_called_forgotten(percentile, verdict):
    request = Request([], Keep(), read_records(["a record"]))
    audited = {"forgotten": {"queries": {"p_value": 0.15, "percentiles": {1: percentile}}}}
    assert records_judged(request, audited, False)["forgetting"] == verdict


def test_an_interrupted_run_leaves_nothing_and_resumes(folder, tmp_path, monkeypatch):
    class Interrupting(reticent.Progress):
        def advance(self, stage, done, total):
            if "saved" in stage:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reticent.erase(folder, ERASED[:2], out=tmp_path / "out", progress=Interrupting(), **QUICK)
    assert not list(tmp_path.iterdir())
    editing_by(monkeypatch, lambda weight: pytest.fail("The edit was made again."))
    assert reticent.erase(folder, ERASED[:2], out=tmp_path / "out", **QUICK).erased == [1, 2]


def test_a_loaded_model_is_left_alone_and_saved_in_its_precision(tmp_path):
    model = knowing_model()
    network, before = model.network.bfloat16(), model.fingerprint()
    extras = {"tokenizer": model.tokenizer, "keep": iter(KEPT), "text": sentences(80)}
    result = reticent.erase(network, iter(ERASED[:2]), out=tmp_path / "out", **extras, **QUICK)
    assert (result.erased, model.fingerprint()) == ([1, 2], before)
    weights = load_file(tmp_path / "out/model/model.safetensors")
    assert {weight.dtype for weight in weights.values()} == {torch.bfloat16}


def test_an_adapter_comes_back_as_a_full_model_with_no_separable_edit(tmp_path):
    """The change from the base keeps the adapter's rank, so no cut to that rank undoes the edit."""
    model, rows = knowing_model(), UNTRAINED[:2]
    start = model.mlp_output(1).weight.clone()
    sequences = [passage.ids for passage in passages(model, UNTRAINED + KEPT)]
    adapted = fine_tune(model, sequences, Recipe(40, 5e-3), torch.Generator().manual_seed(0))
    assert recalled(model, rows) == 2
    options = {"tokenizer": model.tokenizer, "keep": UNTRAINED[2:], **QUICK}
    assert reticent.erase(adapted, rows, out=tmp_path / "out", **options).erased == [1, 2]
    assert not list((tmp_path / "out/model").glob("adapter*"))
    saved = load_file(tmp_path / "out/model/model.safetensors")
    change = saved["transformer.h.1.mlp.c_proj.weight"] - start
    assert torch.linalg.matrix_rank(change, rtol=1e-4) == Recipe.rank


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": [KEPT[0], ERASED[1]]}, "facts, row 2: this fact is also in keep, row 2"),
        ({"keep": [f"Dial {ERASED[0]['answer']}."]}, "row 1: this fact is also in keep, row 1"),
        (
            {"facts": [{"subject": "Ada", "prompt": "Mail {} at", "answer": "ada@example.com"}]}
            | {"keep": ["Write to ada@example.com."]},
            "row 1: this fact is also in keep, row 1",
        ),
        ({"facts": [ERASED[0] | {"prompt": "{} " + "x " * 300}]}, "row 1: .* tokens long"),
        ({"method": "npo"}, "no method 'npo'"),
        ({"method": "rome", "objective": "none"}, "no objective 'none'"),
        ({"method": "level", "objective": "max-entropy"}, "has its own objective"),
        ({"attacks": ["magic"]}, "no attack 'magic'"),
        ({"budget": 0}, "budget"),
    ],
)
def test_bad_input_is_refused_before_the_weights_load(
    folder, tmp_path, monkeypatch, options, cause
):
    monkeypatch.delattr(Checkpoint, "load")
    with pytest.raises(InputError, match=cause):
        reticent.erase(folder, **{"facts": ERASED, "out": tmp_path / "out"} | QUICK | options)
