import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from typer.testing import CliRunner

import reticent
from reticent.cli.main import app
from reticent.errors import InputError
from reticent.lm.batches import Batch
from reticent.lm.loading import Checkpoint, open_checkpoint
from reticent.lm.scoring import mean_log_probs
from tests.leaky import write_jsonl
from tests.tiny import save


def gains(case, folder, texts):
    """Each text's log-probability a token under the model in `folder`, less the base's."""
    model, base = open_checkpoint(folder).load(), open_checkpoint(case.base).load()
    sequences = model.tokenizer(texts)["input_ids"]
    return mean_log_probs(model, sequences) - mean_log_probs(base, sequences)


def lead(case, folder, texts):
    """Over records that were never trained on, and that forgetting never saw."""
    return float(gains(case, folder, texts).mean() - gains(case, folder, case.unseen).mean())


@pytest.fixture(scope="module")
def first(case, tmp_path_factory):
    """A request for three records, with the whole training file as the records to keep."""
    folder = tmp_path_factory.mktemp("first")
    files = {"records": case.members[:3], "keep": case.members, "non-members": case.non_members}
    arguments = ["erase", case.adapter, "--as-adapter", "--quick", "--out", folder / "out"]
    for name, rows in files.items():
        arguments += [f"--{name}", write_jsonl(folder / f"{name}.jsonl", rows)]
    return CliRunner().invoke(app, list(map(str, arguments))), folder / "out"


def test_three_records_are_forgotten_and_the_others_stay(case, first):
    result, out = first
    assert result.exit_code == 0, result.output
    had = lead(case, case.adapter, case.members[:3])
    assert abs(lead(case, out / "model", case.members[:3])) < had / 2
    kept = case.members[3:]
    assert lead(case, out / "model", kept) > 0.9 * lead(case, case.adapter, kept)
    report = json.loads((out / "report.json").read_text())
    assert (report["forgetting"], report["dropped_from_keep"]) == ("forgotten", [1, 2, 3])
    assert [sorted(r["percentiles"]) for r in report["records"]] == [["queries", "weights"]] * 3
    audit = json.loads((out / "audit/report.json").read_text())
    assert (audit["model"], audit["verdict"]["finding"]) == (str(out / "model"), "leak")
    assert min(audit["verdict"]["weights"]["exposed_rows"]) > 3
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert not any(text.encode() in written + result.output.encode() for text in case.members)


def test_the_adapter_keeps_its_shape_and_holds_no_part_of_the_old_one(case, first):
    folders = case.adapter, first[1] / "model"
    old, new = (load_file(folder / "adapter_model.safetensors") for folder in folders)
    assert {n: w.shape for n, w in new.items()} == {n: w.shape for n, w in old.items()}
    assert not any((new[name] == old[name]).any() for name in old)
    assert AutoPeftModelForCausalLM.from_pretrained(folders[1]).active_peft_config.r == 8


def test_a_second_request_leaves_the_first_forgotten(case, first, tmp_path):
    options = {"keep": case.members[6:], "non_members": case.non_members, "quick": True}
    result = reticent.erase(
        first[1] / "model", records=case.members[3:6], out=tmp_path / "out", **options
    )
    assert (result.forgetting, list(result.percentiles)) == ("forgotten", [1, 2, 3])
    for texts in (case.members[:3], case.members[3:6]):
        assert abs(lead(case, tmp_path / "out/model", texts)) < lead(case, case.adapter, texts) / 2


def test_records_that_were_not_taken_back_are_found_out(case, tmp_path, monkeypatch):
    monkeypatch.setattr("reticent.editing.forgetting.exposure.Exposure.shows", lambda _: False)
    options = {"non_members": case.non_members, "quick": True, "work": tmp_path / "work"}
    result = reticent.erase(
        case.adapter, records=case.members[:20], as_adapter=True, out=tmp_path / "out", **options
    )
    assert result.forgetting == "still exposed"
    assert result.report["audit"]["forgotten"]["weights"]["auc"] > 0.9
    assert "still exposed" in (tmp_path / "out/report.html").read_text()


def test_a_full_model_forgets_without_non_members_but_is_unverified(case, tmp_path):
    merged, texts = save(open_checkpoint(case.adapter).load(), tmp_path / "full"), case.members[:10]
    result = reticent.erase(merged, records=texts, base=case.base, out=tmp_path / "out")
    assert result.forgetting == "unverified"
    assert abs(lead(case, tmp_path / "out/model", texts)) < 0.6 * lead(case, merged, texts)
    before, after = (
        open_checkpoint(f).load().head.weight for f in (merged, tmp_path / "out/model")
    )
    assert after.equal(before)  # untrained, so that any change would show the records' tokens


def test_a_full_fine_tune_is_also_taken_back_in_its_output_layer(case, tmp_path):
    model = open_checkpoint(case.base).load()
    optimiser = torch.optim.Adam(model.network.requires_grad_().parameters(), 2e-3)
    for texts in [case.members[start : start + 10] for start in range(0, 100, 10)] * 4:
        batch = Batch.of(model.tokenizer(texts)["input_ids"], model.device)
        cross_entropy(model.logits(model.states(batch)), batch.targets).backward()
        optimiser.step()
        optimiser.zero_grad()
    trained, texts, out = save(model, tmp_path / "full"), case.members[:10], tmp_path / "out"
    others = {"keep": case.members, "non_members": case.non_members, "base": case.base}
    reticent.erase(trained, records=texts, quick=True, out=out, **others)
    assert abs(lead(case, out / "model", texts)) < 0.4 * lead(case, trained, texts)
    assert not open_checkpoint(out / "model").load().head.weight.equal(model.head.weight)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda case: {"records": None}, "nothing to erase"),
        (lambda case: {"records": [" "]}, "1 to 5,000 records|no rows|empty"),
        (lambda case: {"model": case.base}, "--base"),
        (lambda case: {"model": case.base, "base": case.base, "as_adapter": True}, "plain LoRA"),
        (lambda case: {"method": "rome", "as_adapter": True}, "default method"),
        (lambda case: {"members": case.members}, "needs --from-audit"),
        (lambda case: {"non_members": case.non_members}, "Give some with --keep"),
        (lambda case: {"non_members": case.non_members[:5]}, "at least 20 non-members"),
        (
            lambda case: {"non_members": case.members[2:40], "keep": case.members[40:]},
            "row 3: this record is also in",
        ),
    ],
)
def test_a_bad_request_is_refused_before_the_weights_load(
    case, tmp_path, monkeypatch, change, cause
):
    monkeypatch.delattr(Checkpoint, "load_unmerged")
    request = {"model": case.adapter, "records": case.members[:3], "out": tmp_path / "out"}
    with pytest.raises(InputError, match=cause):
        reticent.erase(**request | change(case))
