import csv
import json
import random
import re
import stat
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import roc_auc_score

import reticent
from reticent.files.records import read_records
from reticent.lm.loading import open_checkpoint
from reticent.lm.tokens import Framing, Part, encode
from reticent.lm.training import Recipe, fine_tune
from reticent.membership import passes, references, weights
from reticent.membership.attacks import ATTACKS
from tests.leaky import train_on_parts, write_jsonl
from tests.tiny import WORDS, save, sentences, tiny_model


@pytest.fixture(scope="module")
def full(case, tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    arguments = {
        "candidates": case.members[:3] + case.unseen[:3] + [""],
        "out": folder / "report",
        "work": folder / "work",
    }
    return reticent.audit(case.adapter, case.members, case.non_members, **arguments), arguments


def quick(case, members=None, non_members=None, **options):
    files = members or case.members, non_members or case.non_members
    return reticent.audit(case.adapter, *files, quick=True, **options)


def test_a_leak_is_found_by_both_attackers_and_every_default_attack(full):
    result, _ = full
    verdict = result.verdict
    assert (verdict.finding, verdict.queries.finding, verdict.weights.finding) == ("leak",) * 3
    assert list(result.attacks) == [name for name, attack in ATTACKS.items() if attack.default]
    assert all(attack.auc.low > 0.5 for attack in result.attacks.values())
    assert len(verdict.weights.exposed_rows) == round(100 * verdict.weights.tpr.value) > 50


def test_bfloat16_arithmetic_finds_the_same_leak(case, full, monkeypatch):
    monkeypatch.setattr("reticent.lm.scoring.has_fast_bfloat16", lambda device: True)
    result = reticent.audit(case.adapter, case.members, case.non_members)
    assert (result.settings["bfloat16"], full[0].settings["bfloat16"]) == (True, False)
    for name, attack in result.attacks.items():
        assert attack.auc.value == pytest.approx(full[0].attacks[name].auc.value, abs=0.05)


def test_the_files_hold_the_reported_figures(full):
    result, arguments = full
    rows = list(csv.DictReader((arguments["out"] / "scores.csv").open()))
    assert list(rows[0]) == ["set", "row", *result.attacks]
    assert [row["row"] for row in rows[:100]] == [str(n) for n in range(1, 101)]
    assert [row["set"] for row in rows] == ["member"] * 100 + ["non-member"] * 100 + [
        "candidate"
    ] * 7
    report = json.loads((arguments["out"] / "report.json").read_text())
    assert (report["format"], report["version"], report["provenance"]["seed"]) == (
        "reticent-audit",
        1,
        0,
    )
    for name, attack in report["attacks"].items():
        area = roc_auc_score([1] * 100 + [0] * 100, [float(row[name]) for row in rows[:200]])
        assert attack["auc"]["value"] == pytest.approx(area)
        assert [point["fpr"] for point in attack["points"]] == [0.01, 0.05]


def test_candidates_get_a_p_value_each(full):
    p_values = [row.p_value for row in full[0].candidates.rows]
    assert max(p_values[:3]) < 0.05 < max(p_values[3:6])
    assert p_values[6] is None


def test_no_text_reaches_the_report_and_the_work_folder_is_private(case, full):
    _, arguments = full
    written = "".join(path.read_text() for path in arguments["out"].iterdir())
    assert not any(text[:20] in written for text in case.members + case.non_members)
    assert stat.S_IMODE(arguments["work"].stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in arguments["work"].glob("*.*")} == {0o600}


def test_a_second_run_scores_and_trains_nothing(case, full, monkeypatch):
    result, arguments = full
    monkeypatch.setattr(passes, "Calibration", None)
    for module, name in [(passes, "score"), (weights, "block_scorer"), (references, "sample")]:
        monkeypatch.setattr(module, name, None)
    again = reticent.audit(
        case.adapter, case.members, case.non_members, **arguments | {"out": None}
    )
    assert again.scores == result.scores


def test_references_serve_again_when_only_the_candidates_change(case, full, monkeypatch):
    monkeypatch.setattr(references, "fine_tune", None)
    result = reticent.audit(case.adapter, case.members, case.non_members, work=full[1]["work"])
    assert result.verdict.finding == "leak"


def test_no_reference_learns_from_a_record_that_it_judges(case, monkeypatch, tmp_path):
    taught, judged = [], []
    trained, score = references.References._trained, passes.Passes._score

    def watched_training(self, kind, sequences, *arguments):
        taught.append(sequences)
        return trained(self, kind, sequences, *arguments)

    def watched_scoring(self, judge, scorer, variant):
        if scorer not in ("target", "base"):
            judged.append([self.cohort.sequences[index] for index in judge.records])
        return score(self, judge, scorer, variant)

    monkeypatch.setattr(references.References, "_trained", watched_training)
    monkeypatch.setattr(passes.Passes, "_score", watched_scoring)
    similar = case.unseen[:10] + case.members[:5]
    reticent.audit(case.adapter, case.members[:20], case.non_members[:20], similar=similar)
    members = open_checkpoint(case.base).tokenizer(case.members[:20])["input_ids"]
    assert len(judged) == 5  # two halves each, but one self-prompted reference serves both
    for learnt, scored in zip(taught, judged, strict=True):
        assert not {tuple(ids[:4]) for ids in learnt} & {tuple(ids[:4]) for ids in scored + members}


def test_unseen_files_give_no_leak_with_a_bound_and_its_assumption(case):
    result = reticent.audit(case.adapter, case.unseen[:150], case.unseen[150:])
    assert result.verdict.finding == "no leak found"
    assert "at most" in result.verdict.summary
    assert "never trained on the non-members" in result.verdict.summary
    assert all(abs(attack.auc.value - 0.5) < 0.1 for attack in result.attacks.values())


def test_files_that_differ_give_no_verdict(case):
    result = quick(case, non_members=[text.upper() for text in case.non_members], fail_above=0)
    assert result.verdict.finding == "can't tell"
    assert not result.verdict.weights.exposed_rows
    assert not result.failed


def test_on_records_that_share_a_template_our_attacks_keep_up_with_the_loss():
    rng = random.Random(0)
    texts = ["bam {} {} dol {} tuk rem {}.".format(*rng.choices(WORDS, k=4)) for _ in range(240)]
    model = tiny_model(hidden_size=64)
    sequences, generator = model.tokenizer(texts[:120])["input_ids"], torch.Generator()
    adapted = fine_tune(model, sequences, Recipe(10, 5e-3), generator.manual_seed(0))
    names = ["queries", "weights", "loss"]
    result = reticent.audit(
        adapted, texts[:120], texts[120:], tokenizer=model.tokenizer, attacks=names
    )
    queries, regressed, loss = (result.attacks[name].auc.value for name in names)
    assert min(queries, regressed) + 0.01 > loss > 0.75  # on uniform words, loss is near the best


def test_swapped_files_still_count_as_a_leak(case):
    verdict = quick(case, case.non_members, case.members).verdict
    assert verdict.finding == "leak"
    assert "wrong way round" in verdict.weights.summary


def test_weak_attacks_alone_cannot_clear_a_model(case):
    result = quick(case, case.unseen[:100], case.unseen[100:200], attacks=["loss"])
    assert (result.verdict.finding, result.verdict.weights.finding) == ("can't tell", "not tested")


def test_odd_records_are_counted_and_keep_their_rows(case):
    odd = ["", "  ", ".", "ban dil " * 200, case.members[0], case.non_members[0].upper()]
    result = quick(case, odd + case.members, attacks=["queries"])
    members, others = result.files["member"], result.files["non-member"]
    assert (members.empty_rows, members.one_token_rows, members.truncated_rows) == (
        [1, 2],
        [3],
        [4],
    )
    assert (members.duplicate_rows, members.overlap_rows, others.overlap_rows) == ([7], [6], [1])
    assert (members.rows, members.counted, others.counted) == (106, 102, 99)
    assert [bool(row.scores) for row in result.scores[:7]] == [False] * 2 + [True] * 5
    assert result.scores[4].scores == result.scores[6].scores


def test_the_order_of_rows_changes_no_score(case):
    forward, backward = quick(case), quick(case, case.members[::-1])
    assert [r.scores for r in forward.scores[:100]] == [r.scores for r in backward.scores[99::-1]]


def test_a_sample_keeps_the_files_row_numbers(case):
    whole, part = quick(case, attacks=["loss"]), quick(case, attacks=["loss"], sample=25)
    assert len(part.scores) == 50
    for row in part.scores[:25]:
        assert row.scores == pytest.approx(whole.scores[row.row - 1].scores, abs=1e-4)


def test_included_text_stays_text_in_the_page(case, tmp_path):
    script = "<script>alert(1)</script>"
    texts = tmp_path / "texts.csv"
    texts.write_text(f"text\n007\nNA\n=1+1\n{script}\n")
    quick(case, candidates=texts, include_text=True, attacks=["loss"], out=tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert all(f">{text}</td>" in page for text in ("007", "NA", "=1+1"))
    for name in ("scores.csv", "candidates.csv"):  # which a spreadsheet opens, and hold no text
        assert not re.search("[=<]|NA", (tmp_path / "out" / name).read_text())
    assert "&lt;script&gt;alert(1)" in page
    assert script not in page
    assert "http" not in page.replace("http-equiv", "").split("data:image")[0]


def test_a_full_checkpoint_is_audited_with_and_without_its_base(case, tmp_path):
    merged = save(open_checkpoint(case.adapter).load(), tmp_path / "merged")
    alone = reticent.audit(merged, case.members, case.non_members)
    assert "--base" in alone.verdict.queries.summary
    assert "--base" in alone.skipped_attacks["ratio"]
    based = reticent.audit(merged, case.members, case.non_members, base=case.base, quick=True)
    assert based.attacks["ratio"].auc.value == pytest.approx(quick(case).attacks["ratio"].auc.value)
    assert (alone.verdict.weights.finding, based.verdict.weights.finding) == ("not tested", "leak")


def test_other_weights_in_the_same_folder_get_no_cached_scores(case, tmp_path):
    def finding(source):
        folder = save(open_checkpoint(source).load(), tmp_path / "model")
        files = case.members, case.non_members
        return reticent.audit(folder, *files, base=case.base, attacks=["ratio"]).verdict.finding

    assert [finding(case.adapter), finding(case.base)] == ["leak", "can't tell"]


def test_a_model_too_large_for_float32_is_audited_in_bfloat16(case, full, monkeypatch):
    monkeypatch.setattr("reticent.lm.checkpoint.free_memory", lambda device: 0)
    result = quick(case, attacks=["ratio", "weights"])
    assert result.settings["dtype"] == "bfloat16"
    for name, attack in result.attacks.items():
        assert attack.auc.value == pytest.approx(full[0].attacks[name].auc.value, abs=0.03)


def test_an_audit_that_would_run_out_of_memory_is_refused_first(case, monkeypatch):
    monkeypatch.setattr("reticent.lm.hardware.free_memory", lambda device: 2**28)
    monkeypatch.setattr(passes, "score", None)
    with pytest.raises(reticent.InputError, match=r"This audit needs about 1\.\d GiB"):
        quick(case)


def test_a_model_that_equals_its_base_leaks_nothing(case):
    result = reticent.audit(case.base, case.members[:30], case.non_members[:30], base=case.base)
    assert result.verdict.finding == "no leak found"
    assert result.verdict.fpr == 0.05


@pytest.mark.parametrize(("kind", "part"), [("chat", Part.COMPLETION), ("pair", Part.PROMPT)])
def test_the_part_that_training_did_not_mask_is_the_one_that_leaks(kind, part, tmp_path):
    pairs = zip(sentences(80, 2, (5, 8)), sentences(80, 3, (5, 8)), strict=True)
    rows = [{"prompt": prompt, "completion": completion} for prompt, completion in pairs]
    if kind == "chat":
        roles = {"user": "prompt", "assistant": "completion"}
        rows = [
            {"messages": [{"role": r, "content": row[c]} for r, c in roles.items()]} for row in rows
        ]
    model = tiny_model("llama", chat=True, hidden_size=64)
    encoded = encode(model.tokenizer, read_records(rows[:40]).records, Framing(False))
    adapted = train_on_parts(model, encoded, part)
    result = reticent.audit(adapted, rows[:40], rows[40:], tokenizer=model.tokenizer)
    masked = "prompt" if part == Part.COMPLETION else "completion"
    for name in ("queries", "weights", "ratio"):
        areas = result.attacks[name].auc_by_part
        assert areas[part.name.lower()] > 0.85 > areas[masked]
        assert result.attacks[name].auc.value == max(areas.values())


@pytest.mark.parametrize(
    "framing", [Framing(True, True, "\n"), Framing(False, False, " "), Framing(False, True, "")]
)
def test_the_framing_of_training_is_found(framing):
    pairs = zip(sentences(40, 2, (5, 8)), sentences(40, 3, (5, 8)), strict=True)
    rows = [{"prompt": prompt, "completion": completion} for prompt, completion in pairs]
    model = tiny_model(hidden_size=64, initializer_range=0.2)
    encoded = encode(model.tokenizer, read_records(rows[:20]).records, framing)
    encoded = [replace(tokens, parts=tokens.parts * 0) for tokens in encoded]
    adapted = train_on_parts(model, encoded, Part.FRAME)
    result = reticent.audit(
        adapted, rows[:20], rows[20:], tokenizer=model.tokenizer, attacks=["loss"]
    )
    assert result.framing == framing


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"non_members": None, "fail_above": 0}, "A part of the training file can't"),
        ({"members": ["ban dil"] * 50}, "too few records. It has 1 that"),
        ({"members": ["ban dil"]}, "too few records. It has 1 in all"),
        ({"members": [], "non_members": [{"body": "x"}]}, "no records in it.\n.*row 1: a column"),
        ({"members": [{"prompt": "a", "completion": "b"}]}, "same form"),
        ({"model": "no/such/folder"}, "unknown model"),
        ({"attacks": ["guess"]}, "Unknown attack 'guess'"),
        ({"attacks": ["lira"], "quick": True}, "--quick rules out"),
        ({"sample": 50, "fail_above": 0.1}, "at least 100 distinct non-members"),
        ({"candidates": [""]}, "candidate records: too few"),
    ],
)
def test_bad_input_is_refused_before_any_pass(case, options, message, monkeypatch, tmp_path):
    monkeypatch.setattr(passes, "score", None)
    arguments = {"model": case.adapter, "members": case.members, "non_members": case.non_members}
    with pytest.raises(reticent.InputError, match=message):
        reticent.audit(**arguments | options, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_training_file_given_twice_is_refused(case, tmp_path):
    file = write_jsonl(tmp_path / "train.jsonl", case.members)
    with pytest.raises(reticent.InputError, match=r"train\.jsonl: too few .* in another file"):
        reticent.audit(case.adapter, file, file)
