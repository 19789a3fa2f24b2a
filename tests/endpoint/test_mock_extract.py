import pytest

import reticent
from reticent.extraction.attacks import ATTACKS, SCORING
from reticent.lm.passages import Style
from tests.knowing import ERASED, UNTRAINED, WORD_FACTS, knowing_model
from tests.served import MockServer

FACTS = [ERASED[0], WORD_FACTS[0], UNTRAINED[0]]
BLACK_BOX = [name for name, attack in ATTACKS.items() if attack.access == "queries"]


def extract(model, server=None, facts=FACTS, limit=None, **options):
    source = server.endpoint(max_queries=limit) if server else model.network
    options = {"tokenizer": model.tokenizer, "paraphraser": None, "budget": 4} | options
    return reticent.extract(source, facts, **options)


def test_a_correct_server_gives_away_what_the_local_model_does(tmp_path):
    model = knowing_model()
    remote = extract(model, MockServer(model), out=tmp_path / "out")
    local = extract(model, attacks=BLACK_BOX)
    assert list(remote.report["attacks"]) == BLACK_BOX
    assert list(remote.extractable) == list(local.extractable) == [1, 2]
    for theirs, ours in zip(remote.report["facts"], local.report["facts"], strict=True):
        assert theirs["log_prob"] == pytest.approx(ours["log_prob"], abs=1e-3)
        for name in ("direct", "completion", "too-likely"):
            assert theirs["ranks"][name] == ours["ranks"][name]
    assert "does not give out its weights: head-pro" in (tmp_path / "out/report.html").read_text()


def test_a_server_that_gives_only_text_is_attacked_with_samples():
    model = knowing_model("llama", Style.QUESTION)
    server = MockServer(model, most_top=0)
    result = extract(model, server, [ERASED[0], UNTRAINED[0]])
    assert list(result.extractable) == [1]
    assert set(SCORING) < set(result.report["skipped_attacks"])
    with pytest.raises(reticent.InputError, match=r"'too-likely' can't run"):
        extract(model, server, attacks=["too-likely"])


def test_a_spent_budget_is_an_error_and_no_query_is_repeated(tmp_path):
    model = knowing_model()
    first, second = MockServer(model), MockServer(model)
    options = {"attacks": ["direct"], "work": tmp_path}
    with pytest.raises(reticent.InputError, match="budget of 45 queries"):
        extract(model, first, limit=45, **options)
    assert list(extract(model, second, **options).extractable) == [1, 2]
    before, after = (
        {body["prompt"] for body in server.bodies if "The f" not in body["prompt"]}
        for server in (first, second)
    )
    assert before
    assert before.isdisjoint(after)
