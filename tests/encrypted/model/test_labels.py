import pytest

from reticent import InputError
from reticent.encrypted.model.labels import read_labels
from reticent.files.examples import read_examples


def labels(*written, column="label", kind=None):
    rows = [{"text": "a", column: label} for label in written]
    return read_labels(read_examples(rows, labelled=True), kind)


def test_spellings_of_one_class_are_merged():
    task, targets = labels("Spam", "ham", "spam ", "10", "2", "2.0")
    assert (task.labels, targets.tolist()) == (["2", "10", "ham", "Spam"], [3, 2, 3, 1, 0, 0])


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["1.0", "0", "1", "0,0", "-1", "+1"], ["-1", "0", "1.0"]),
        (["Positive", "positive ", "NA"], ["NA", "Positive"]),
        (["007", "7", "1e3", "1000", "1_000"], ["7", "1000", "007", "1_000", "1e3"]),
        (["12345678901234567", "12345678901234568"], ["12345678901234567", "12345678901234568"]),
        (["=1+1", "2", "nan", "inf"], ["2", "=1+1", "inf", "nan"]),
    ],
)
def test_labels_stay_as_they_are_written(written, classes):
    assert labels(*written)[0].labels == classes


def test_decimal_commas_in_a_score_are_not_taken_for_classes():
    with pytest.raises(InputError, match=r"row 1: .* with a point"):
        labels("3,0", "4,0", column="score")


def test_fractions_and_scores_are_regression_in_their_own_units():
    for task, targets in labels("100.5", "300.5"), labels("100", "300", column="score"):
        assert task.labels is None
        assert task.read(targets[1:])[1] == pytest.approx(300, abs=0.6)
    assert labels("1e-05", "2e-05")[0].labels is None
    assert labels("1.1", "1.10", kind="classification")[0].labels == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["a", "A"], "1 distinct labels"),
        (["1.5", "n/a"], "row 2: .* not one"),
        (["3,8", "2"], "row 1: .* with a point"),
        (["1.5", "1e200"], "row 2: .* not one"),
        ([*["positive", "negative"] * 10, "postive"], "row 21: no other row has its label"),
        (["1.5", "1.5"], "every label is the same"),
        (["a", " "], "row 2: .* empty"),
    ],
)
def test_labels_that_teach_nothing_or_are_ambiguous_are_refused(written, cause):
    with pytest.raises(InputError, match=cause):
        labels(*written)
