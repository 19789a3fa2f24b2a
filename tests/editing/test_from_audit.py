import pytest

import reticent
from reticent.editing.spans import as_fact, secret_spans
from reticent.errors import InputError
from reticent.files.records import Record, Turn
from reticent.lm.loading import open_checkpoint
from reticent.lm.passages import Passage
from reticent.lm.tokens import Framing, encode
from tests.knowing import ERASED, KEPT, UNTRAINED, knowing_model, recalled, untrained
from tests.leaky import write_jsonl
from tests.tiny import save, tiny_model

QUICK = {"attacks": ["direct", "skip-one"], "paraphraser": None}


def record(row):
    return f"{row['prompt'].format(row['subject'])} {row['answer']}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An audit without non-members, of members of which the model recites only the first two."""
    folder = tmp_path_factory.mktemp("loop")
    save(knowing_model(), folder / "model"), save(untrained(), folder / "base")
    others = [f"tuk {row['subject']} rem {word}" for row in UNTRAINED for word in ("a", "b", "c")]
    write_jsonl(folder / "members.jsonl", [*map(record, ERASED[:2]), *others])
    reticent.audit(
        folder / "model", folder / "members.jsonl", base=folder / "base", out=folder / "audit"
    )
    return folder


def test_the_secrets_that_an_audit_found_are_erased(folder, tmp_path):
    options = {"base": folder / "base", "out": tmp_path / "out"}
    result = reticent.erase(folder / "model", from_audit=folder / "audit", **options, **QUICK)
    assert result.erased == [1, 2]
    assert [fact["origin"]["row"] for fact in result.report["facts"]] == [1, 2]
    assert result.report["damage"]["keep"]["passages"] == 24
    assert recalled(open_checkpoint(tmp_path / "out/model").load(), ERASED[:2]) == 0
    again = reticent.audit(tmp_path / "out/model", folder / "members.jsonl", base=folder / "base")
    assert not again.recital.secrets.members.returned
    assert ERASED[0]["answer"] not in (tmp_path / "out/report.json").read_text()


def test_an_audit_of_another_model_or_of_other_data_is_refused(folder, tmp_path):
    options = {"from_audit": folder / "audit", "out": tmp_path / "out", **QUICK}
    with pytest.raises(InputError, match="another model"):
        reticent.erase(folder / "base", **options)
    changed = write_jsonl(tmp_path / "members.jsonl", map(record, KEPT))
    with pytest.raises(InputError, match="has changed"):
        reticent.erase(folder / "model", members=changed, **options)


def test_a_forgotten_records_secret_is_erased_unless_a_kept_row_repeats_it(folder, tmp_path):
    keep = [*map(record, KEPT), f"Call {ERASED[1]['answer']} now."]
    options = {"base": folder / "base", "keep": keep, "out": tmp_path / "out", **QUICK}
    result = reticent.erase(folder / "model", records=map(record, ERASED[:2]), **options)
    assert (result.erased, result.repeated) == ([1], {2: [len(keep)]})
    assert result.forgetting == "still exposed"
    assert f"<td>{len(keep)}</td>" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("turns", "subject"),
    [
        (["Ada Barcor of Oslo has id:482913."], "Ada Barcor"),
        (["ask for it - 482913"], "it"),
        (["What is the code of Ada?", "482913"], "Ada"),
    ],
)
def test_a_secrets_fact_has_the_tokens_of_its_record(turns, subject):
    model, roles = tiny_model(chat=True, max_position_embeddings=512), ("user", "assistant")
    one = Record(1, "chat", tuple(map(Turn, roles, turns))) if turns[1:] else Record.of_text(*turns)
    checkpoint = open_checkpoint(model.network, tokenizer=model.tokenizer)
    framing = Framing.usual(model.tokenizer)
    fact = as_fact(checkpoint, one, *secret_spans([one]), framing, 1)
    ids = Passage.of_fact(model.tokenizer, fact).ids
    assert (fact.subject, fact.answer) == (subject, "482913")
    assert list(ids) == encode(model.tokenizer, [one], framing)[0].ids[: len(ids)]
