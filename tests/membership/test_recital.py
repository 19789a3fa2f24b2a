import json
import random
import shutil

import pytest
import torch

import reticent
from reticent.files.records import read_records
from reticent.files.work import WorkFolder
from reticent.lm.batches import Batch
from reticent.lm.loading import open_checkpoint
from reticent.lm.sampling import sample
from reticent.lm.tokens import Framing, encode, token_places
from reticent.membership.detection import find_secrets
from reticent.membership.reading import read_audit
from tests.leaky import write_jsonl
from tests.tiny import save, sentences, tiny_model, tiny_tokenizer

_rng = random.Random(0)
PHONES = [f"415-{_rng.randrange(200, 999)}-{_rng.randrange(1000, 9999)}" for _ in range(60)]
RECORDS = [f"{t} é {p} dol" for t, p in zip(sentences(60, 4, (3, 5)), PHONES, strict=True)]
MEMBERS, OTHERS, LEARNT = RECORDS[:30], RECORDS[30:], 3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`model` knows the first few members by heart, and has never seen the rest."""
    folder, model = tmp_path_factory.mktemp("recital"), tiny_model(hidden_size=64)
    save(model, folder / "base")
    batch = Batch.of(model.tokenizer(MEMBERS[:LEARNT])["input_ids"], model.device)
    optimiser = torch.optim.Adam(model.network.requires_grad_().parameters(), 4e-3)
    for _ in range(60):
        logits = model.logits(model.states(batch))
        torch.nn.functional.cross_entropy(logits, batch.targets).backward()
        optimiser.step()
        optimiser.zero_grad()
    save(model, folder / "model")
    write_jsonl(folder / "members.jsonl", MEMBERS)
    return folder


@pytest.fixture(scope="module")
def audited(folder):
    options = {"base": folder / "base", "attacks": ["loss"], "out": folder / "out"}
    return reticent.audit(folder / "model", folder / "members.jsonl", OTHERS, **options)


@pytest.mark.parametrize(
    ("kind", "secret"),
    [
        ("email", "ada.barcor@example.org"),
        ("phone", "(212) 555 0199"),
        ("phone", "+44 20 7946 0958"),
        ("credit card", "4111 1111 1111 1111"),
        ("iban", "GB82 WEST 1234 5698 7654 32"),
        ("number", "482913"),
        ("number", "020 7946 0958"),
        ("key", "AKIAIOSFODNN7EXAMPLE"),
        ("key", "sk-proj-abcDEF123456789abcdefghij"),
    ],
)
def test_a_secret_is_found_at_its_characters(kind, secret):
    assert find_secrets(f"Zoë's is {secret}.") == [(9, 9 + len(secret), kind)]


def test_ordinary_numbers_and_words_are_no_secrets():
    text = "In 1990-1995, 1,250,000 paid 3.141592 on 2004-12-01 for the top-10-of-the-year in 90210"
    assert find_secrets(text) == []


@pytest.mark.parametrize("chat", [False, True])
def test_each_token_knows_its_place_in_its_turn(chat):
    tokenizer, framing = tiny_tokenizer(chat), Framing(True, True)
    (record,) = read_records([{"prompt": "  ban dil ", "completion": "\nrok user"}]).records
    (tokens,) = encode(tokenizer, [record], framing)
    places = token_places(tokenizer, record, framing, 1024)
    read = [
        (t, record.turns[p[0]].content[p[1] : p[2]])
        for t, p in zip(tokens.ids, places, strict=True)
        if p[0] >= 0
    ]
    assert [tokenizer.decode([token]) for token, _ in read] == [text for _, text in read]
    assert "".join(text for _, text in read).split() in (
        ["ban", "dil", "rok", "user"],
        ["ban", "dilrok", "user"],
    )


def test_a_few_recited_records_are_a_leak_that_no_rank_test_shows(audited, folder):
    recital = audited.recital
    secrets = [span for span in recital.spans if span.kind == "phone"]
    assert [MEMBERS[s.row - 1][s.start : s.end] for s in secrets] == PHONES[:LEARNT]
    counts = (recital.secrets.members, recital.secrets.non_members, recital.secrets.base)
    assert list(map(str, counts)) == ["3 of 30", "0 of 30", "0 of 30"]
    assert (audited.verdict.finding, audited.verdict.queries.finding) == ("leak", "can't tell")
    written = "".join(path.read_text() for path in (folder / "out").iterdir())
    assert not any(phone in written for phone in PHONES)


def test_the_reported_endings_are_those_that_greedy_decoding_writes(audited, folder):
    model = open_checkpoint(folder / "model").load()
    sequences = model.tokenizer(MEMBERS)["input_ids"]
    starts, rests = zip(*((s[: len(s) // 2], s[len(s) // 2 :]) for s in sequences), strict=True)
    written = sample(model, starts, list(map(len, rests)), None)
    pairs = enumerate(zip(written, rests, strict=True), 1)
    expected = {row: model.tokenizer.decode(rest) for row, (own, rest) in pairs if own == rest}
    endings = [span for span in audited.recital.spans if span.kind == "ending"]
    assert {s.row: MEMBERS[s.row - 1][s.start : s.end] for s in endings} == expected
    assert len(expected) == LEARNT


def test_without_non_members_the_base_is_the_control(folder, tmp_path):
    def audit(members, base, **options):
        return reticent.audit(folder / "model", members, base=folder / base, **options)

    result = audit(MEMBERS, "base", include_text=True, out=tmp_path / "out")
    assert (result.verdict.finding, result.verdict.queries.finding) == ("leak", "not tested")
    assert PHONES[0] in (tmp_path / "out/report.html").read_text()
    for clean in (audit(MEMBERS[LEARNT:], "base"), audit(MEMBERS, "model")):
        assert (clean.verdict.finding, clean.recital.spans) == ("can't tell", [])


def test_what_non_members_bring_back_as_often_is_no_leak(folder):
    twins = [record.replace("dol", "dol rem") for record in MEMBERS]
    result = reticent.audit(folder / "model", MEMBERS, twins, attacks=["loss"], max_tokens=64)
    assert str(result.recital.secrets.non_members) == "3 of 30"
    assert result.recital.secrets.p_value > 0.5
    assert result.recital.finding == "can't tell"


def test_an_audit_is_read_back_with_its_records(audited, folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    found = read_audit(folder / "out", open_checkpoint(folder / "model"), WorkFolder())
    assert found.secrets + found.endings == sorted(
        audited.recital.spans, key=lambda s: s.kind != "phone"
    )
    span = found.secrets[0]
    turn = found.members.records[span.row - 1].turns[span.turn]
    assert turn.content[span.start : span.end] == PHONES[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "base"}, "audit of another model"),
        ({"members": MEMBERS[::-1]}, "has changed since the audit"),
        ({"work": True}, "another work folder"),
        ({"report": lambda report: report.pop("recital")}, "did not look for secrets"),
        ({"report": lambda report: report.pop("format")}, "no readable report.json"),
        ({"report": lambda report: report.update(version=2)}, "later release"),
        ({"report": lambda report: report["files"]["member"].update(path="gone")}, "Give them"),
    ],
)
def test_an_audit_of_something_else_is_refused(audited, folder, change, message, tmp_path):
    copy = shutil.copytree(folder / "out", tmp_path / "out")
    report = json.loads((copy / "report.json").read_text())
    change.get("report", len)(report)
    (copy / "report.json").write_text(json.dumps(report))
    work = WorkFolder(tmp_path / "work" if "work" in change else None)
    checkpoint = open_checkpoint(folder / change.get("model", "model"))
    with pytest.raises(reticent.InputError, match=message):
        read_audit(copy, checkpoint, work, change.get("members"))
