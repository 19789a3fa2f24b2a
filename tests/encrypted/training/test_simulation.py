"""`train --simulate`, and the command line."""

import csv
import random

import numpy as np
import pytest
from typer.testing import CliRunner

from reticent import InputError, encrypted
from reticent.cli.main import app
from reticent.encrypted.model.task import Task
from reticent.encrypted.training.recipe import Recipe
from reticent.encrypted.training.targets import Coding, batches_of
from tests.encrypted.tiny import altered, reviews, with_traps

WORDS = {"splendid": 1, "dismal": 2, "banta": 3.5}


def ratings(count, seed=0):
    rng = random.Random(seed)
    words = rng.choices(list(WORDS), k=count)
    return [{"text": " ".join([word] * rng.randint(3, 6)), "score": WORDS[word]} for word in words]


@pytest.mark.parametrize(
    ("task", "measure"), [("classification", "accuracy"), ("regression", "pearson")]
)
@pytest.mark.parametrize("layers", ["last", "all"])
def test_the_defaults_learn_and_stay_in_range(converted, layers, task, measure):
    settings = {"held_out": ratings(50, 1), "task": task, "layers": layers}
    trained = encrypted.simulate_training(converted, ratings(200), **settings)
    assert trained.losses[100] < 0.7 * trained.losses[5]
    assert trained.quality[measure] > 0.8
    assert 0 < max(trained.ranges.values()) < 0.5


def test_a_row_that_is_out_of_range_from_the_start_is_named(converted, tmp_path):
    trapped = altered(converted, tmp_path / "trapped", with_traps)
    rows = [*ratings(40), {"text": "wildquery", "score": 1}]
    with pytest.raises(InputError, match="row 41: it leaves the model's ranges even before"):
        encrypted.simulate_training(trapped, rows)


def test_an_unknown_label_among_the_held_out_rows_is_refused(converted):
    held = [*reviews(3), {"text": "banta", "label": "bored"}]
    with pytest.raises(InputError, match="row 4: its label is not among"):
        encrypted.simulate_training(converted, reviews(40), held_out=held, truncate=True)


@pytest.mark.parametrize("labels", [[0, 1, 1, 1], [0, 1, 2, 2, 2]])
def test_targets_are_centred_and_read_back_as_their_labels(labels):
    coding = Coding.of(Task(labels=list("abc"[: max(labels) + 1])), np.array(labels))
    targets = coding.targets(np.array(labels))
    np.testing.assert_allclose(targets.mean(0), 0, atol=1e-6)
    assert [coding.read(row)[0] for row in targets] == ["abc"[i] for i in labels]
    assert coding.read(0 * targets[0])[1] == pytest.approx(labels.count(max(labels)) / len(labels))


def test_no_row_is_left_out_of_an_epoch():
    batches = batches_of(10, 4, 100, seed=0)
    assert len(batches) == 3
    assert set(np.ravel(batches)) == set(range(10))


def test_the_rate_rises_and_falls():
    rates = [Recipe(rate=1).rate_at(step) for step in (0, 9, 55, 99)]
    assert rates == pytest.approx([0.1, 1, 0.5, 1 / 90])


@pytest.mark.parametrize("simulated", [False, True])
def test_the_commands(converted, keys, url, token, tmp_path, simulated):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Text", "Score"), *(row.values() for row in ratings(8))])

    def run(command, *options, status=0):
        arguments = [
            "encrypted",
            command,
            converted,
            "--keys",
            keys,
            "--adapter",
            "stars",
            *options,
        ]
        arguments += ["--simulate"] if simulated else ["--server", url]
        result = CliRunner().invoke(app, list(map(str, arguments)), env={"RETICENT_TOKEN": token})
        assert result.exit_code == status, result.output
        return result.output

    train = "train", tmp_path / "rows.csv", "--batch", 8, "--layers", "none"
    assert "Step 1: loss 1.000" in run(*train, "--steps", 1)
    assert "nothing is overwritten" in run(*train, "--steps", 2, status=2)
    assert "Labelled 8 of 8 rows" in run(
        "predict", tmp_path / "rows.csv", "--out", tmp_path / "out.csv"
    )
    if not simulated:
        assert "stars: done, 1 of 1 steps" in run("adapters")
        run("delete")
        assert "no adapter named stars" in run("adapters", status=2)
