import pytest

from reticent import InputError
from reticent.files.examples import read_examples


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Reviews\n\nSentence1;Sentence2;Label\none;two;1\n;four;0\n"),
        ("a.tsv", "\ufeffQuality\t#1 ID\t#1 String\t#2 String\n1\t7\tone\ttwo\n0\t8\t\tfour\n"),
        (
            "a.jsonl",
            '{"premise":"one","hypothesis":"two","label":1}\n'
            '{"premise":null,"hypothesis":"four","label":0}',
        ),
    ],
)
def test_labelled_pairs_are_found_by_their_usual_names(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    examples = read_examples(tmp_path / name, labelled=True)
    assert (examples.texts, examples.labels) == ([("one", "two"), ("", "four")], ["1", "0"])


def test_strings_are_texts_and_tuples_are_pairs():
    assert read_examples(["a", ""]).texts == [("a",), ("",)]
    assert read_examples(zip("ab", "cd", strict=True)).texts == [("a", "c"), ("b", "d")]
    with pytest.raises(InputError, match="row 1"):
        read_examples([("a", "b", "c")])


def test_other_columns_can_be_named():
    rows = [{"Body": "a", "Stars": 3}]
    with pytest.raises(InputError, match="--columns"):
        read_examples(rows)
    with pytest.raises(InputError, match="--label-column"):
        read_examples(rows, ["body"], labelled=True)
    assert read_examples(rows, ["body"], labelled=True, label_column="stars").labels == ["3"]


def test_a_total_under_the_labels_is_not_learnt(tmp_path):
    (tmp_path / "f.csv").write_text("text,score\ngood,4.5\nbad,0.5\nTotal,5\n")
    with pytest.raises(InputError, match=r"row 3: .*total"):
        read_examples(tmp_path / "f.csv", labelled=True)
