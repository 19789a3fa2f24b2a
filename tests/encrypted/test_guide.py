import csv
from pathlib import Path

from reticent import encrypted
from tests.encrypted.faults import use_insecure_local_server
from tests.encrypted.tiny import reviews, tiny_bert
from tests.manual.guides import follow


def test_the_guide_runs_as_written(tmp_path, monkeypatch):
    """With a tiny BERT in a folder of the real one's name, and insecure rings."""
    monkeypatch.chdir(tmp_path)
    use_insecure_local_server(monkeypatch)
    tiny_bert("google/bert_uncased_L-2_H-128_A-2", hidden_size=8, intermediate_size=16)
    files = {"public": reviews(1000), "private": reviews(3, 1), "examples": reviews(64, 2)}
    for name, rows in files.items():
        lines = (f"{row['text']},{row['label']}\n" for row in rows)
        Path(f"{name}.csv").write_text("text,label\n" + "".join(lines))
    follow("encrypted.md")
    found = csv.DictReader(Path("labels.csv").read_text().splitlines())
    twin = encrypted.simulate("model", "private.csv")
    assert [row["label"] for row in found] == [prediction.label for prediction in twin]
