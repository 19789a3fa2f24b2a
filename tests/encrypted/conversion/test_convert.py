import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BertModel

from reticent import InputError
from reticent.encrypted import Converted, convert, simulate
from reticent.encrypted.conversion import convert as converting
from reticent.encrypted.conversion.calibrating import calibrate
from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.model.running import run_twin
from reticent.encrypted.model.weights import Affine
from reticent.files.examples import read_examples
from tests.encrypted.serving import Listener
from tests.encrypted.tiny import MAX_TOKENS, reviews, tiny_bert


@pytest.fixture
def run(tmp_path):
    def run(model, text=None, **settings):
        settings = {"out": tmp_path / "out", "max_tokens": MAX_TOKENS, "steps": 40} | settings
        return convert(model, text or reviews(2000), **settings)

    return run


def test_fine_tuning_learns_the_labels(converted):
    rows = reviews(200, seed=1)
    found = simulate(converted, rows)
    assert np.mean([p.label == row["label"] for p, row in zip(found, rows, strict=True)]) > 0.85
    assert Converted(converted).manifest.quality["accuracy"] > 0.85


def test_a_classifier_keeps_its_answers(run, tmp_path):
    # Heads of 6 features are padded to 8.
    folder = tiny_bert(tmp_path / "bert", labels=["no", "yes"], hidden_size=12)
    network = AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    tokenizer, texts = AutoTokenizer.from_pretrained(folder), [r["text"] for r in reviews(300, 1)]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    network.classifier.bias -= network(**batch).logits.mean(0)  # so that both answers are common
    answers = [network.config.id2label[i] for i in network(**batch).logits.argmax(1).tolist()]
    assert 0.3 < answers.count("yes") / 300 < 0.7

    with pytest.raises(InputError, match=r"agreement .* under 0\.999"):
        run(network, tokenizer=tokenizer, steps=400, min_agreement=0.999)
    result = run(network, tokenizer=tokenizer, steps=400)
    agreed = np.mean(
        [p.label == a for p, a in zip(simulate(result.folder, texts), answers, strict=True)]
    )
    assert agreed > 0.8
    assert result.manifest.quality["agreement"] == pytest.approx(agreed, abs=0.1)


def test_a_regressor_keeps_its_units(run, tmp_path):
    folder = tiny_bert(tmp_path / "bert", labels=["price"])
    network = AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    network.classifier.weight *= 1e4
    tokenizer, texts = AutoTokenizer.from_pretrained(folder), [r["text"] for r in reviews(100, 1)]
    prices = network(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0].numpy()
    result = run(network, tokenizer=tokenizer, steps=300, min_agreement=0.5)
    found = np.array([p.score for p in simulate(result.folder, texts)])
    assert np.abs(found - prices).mean() < 0.6 * prices.std()
    assert abs(result.manifest.blank_outputs[0]) < 100 < prices.std()


def test_regression_on_pairs_reuses_the_distillation(run, bert, converted, monkeypatch):
    monkeypatch.setattr(converting, "distil", None)

    def pairs(count, seed):
        scores = {"appalled": 10, "delighted": 15}
        return [
            {"sentence1": "banta", "sentence2": row["text"], "score": scores[row["label"]]}
            for row in reviews(count, seed)
        ]

    result = run(bert, train=pairs(1500, 0), truncate=True)
    rows = pairs(50, 1)
    found = simulate(result.folder, rows, truncate=True)
    assert np.mean([abs(p.score - row["score"]) for p, row in zip(found, rows, strict=True)]) < 1.2
    with pytest.raises(InputError, match="trained on pairs"):
        simulate(result.folder, ["alone"])


def test_other_weights_in_half_precision_under_the_same_name_are_distilled_anew(
    run, bert, tmp_path, monkeypatch
):
    class DistillingError(Exception):
        pass

    def distil(model, *_):
        assert all(a.dtype == torch.float32 and a.isfinite().all() for a in model.arrays().values())
        raise DistillingError

    folder = shutil.copytree(bert, tmp_path / "bert")
    run(folder, out=tmp_path / "first")
    BertModel.from_pretrained(folder).half().save_pretrained(folder)
    monkeypatch.setattr(converting, "distil", distil)
    with pytest.raises(DistillingError):
        run(folder)


def test_without_a_head_it_converts_but_does_not_predict(run, bert):
    progress = Listener()
    result = run(bert, progress=progress)
    assert "server memory" in progress.heard[0]
    assert result.manifest.quality["agreement"] > 0.5
    with pytest.raises(InputError, match="no head"):
        simulate(result.folder, ["a"])


def test_calibration_widens_a_kernel_that_needs_it(converted):
    stored = Converted(converted)
    model, embedder = stored.model.mapped(torch.tensor), stored.embedder
    first, last = model.layers
    model = replace(
        model, layers=(first, replace(last, key=Affine(last.key.weight, last.key.bias + 8)))
    )
    rows = embedder.tokenize(read_examples(reviews(200)), False)
    assert run_twin(model, embedder, rows)[1][:, 2].max() > KERNEL_REACH
    calibration = calibrate(model, embedder, rows)
    seen = run_twin(calibration.model, embedder, rows)[1].amax(0)
    assert [layer.squarings > 4 for layer in calibration.model.layers] == [False, True]
    assert seen[2] < KERNEL_REACH
    assert (seen[1::2] < torch.tensor(calibration.activation_limits) / 2).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"text": reviews(20)}, "at least 100"),
        ({"max_tokens": 8}, "--truncate"),
        ({"max_tokens": 999}, "must be 4 to 32"),
        ({"train": [{"text": "a", "label": "b"}]}, "1 distinct labels"),
        ({"memory": 0.0001}, "would need about"),
    ],
)
def test_bad_input_is_refused_before_the_long_work(
    run, bert, monkeypatch, tmp_path, settings, cause
):
    monkeypatch.setattr(converting, "_distilled", None)
    with pytest.raises(InputError, match=cause):
        run(bert, **settings)
    assert not (tmp_path / "out").exists()


def test_models_that_are_not_a_whole_bert_are_refused(run, bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "bert")
    config = json.loads((folder / "config.json").read_text())
    for change, cause in [
        ({"model_type": "roberta"}, "not a BERT"),
        ({"num_hidden_layers": 3}, "is missing"),
        ({"architectures": ["BertForSequenceClassification"]}, "classifier.* is missing"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=cause):
            run(folder)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="tokenizer"):
        run(folder)
