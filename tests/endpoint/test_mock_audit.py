import httpx
import pytest

import reticent
from reticent.files.work import WorkFolder
from reticent.lm.endpoint.model import Served
from reticent.lm.loading import open_checkpoint
from reticent.lm.scoring import score
from tests.served import MockServer
from tests.tiny import sentences, tiny_tokenizer

PROBES = 30  # more than a run spends on testing the server


def audit(case, endpoint, count=30, **options):
    options = {"base": case.base, "attacks": ["loss"]} | options
    return reticent.audit(endpoint, case.members[:count], case.non_members[:count], **options)


def test_a_correct_server_gives_the_local_scores(case, model, tmp_path):
    server = MockServer(model, faults=[None, httpx.Response(503), None, httpx.ReadError("")])
    remote = audit(case, server.endpoint(key="sk-4711"), attacks=[], out=tmp_path / "out")
    local = audit(case, case.adapter, attacks=["queries", "loss", "ez-mia", "lira"])
    for name in ("loss", "ez-mia", "lira"):
        found, expected = ([row.scores[name] for row in one.scores] for one in (remote, local))
        assert found == pytest.approx(expected, abs=1e-3)
    assert remote.attacks["queries"].auc.value > local.attacks["queries"].auc.value - 0.05
    assert remote.attacks["spv-reference"].auc.low > 0.5
    assert (remote.verdict.finding, remote.recital) == ("leak", local.recital)
    assert list(remote.skipped_attacks) == ["weights", "min-k++"]
    assert sum(body["temperature"] == 1 for body in server.bodies) == 30  # the self-prompts
    written = [*(tmp_path / "out").iterdir(), *WorkFolder().path.glob("*.*")]
    assert not any(b"sk-4711" in path.read_bytes() for path in written)


@pytest.mark.parametrize("quirk", [{"adds_start": True}, {"most_top": 5, "strict": True}])
def test_other_correct_servers_score_alike(model, quirk):
    texts = [*sentences(3), "naïve 東京 <s> text\n\n ends</s>"]
    sequences = [[0, *model.tokenizer.encode(text)] for text in texts]
    served = Served(MockServer(model, **quirk).endpoint(), model.tokenizer, None)
    with served.connected(WorkFolder(), None) as remote:
        found = score(remote, sequences)
    assert found.log_prob.tolist() == pytest.approx(score(model, sequences).log_prob, abs=1e-4)


def test_tokens_that_the_server_merges_keep_their_total(model):
    encode = model.tokenizer.encode
    whole = encode("ban dil rok")
    split = [*encode("ban"), *encode(" d"), *encode("il"), *encode(" rok")]
    assert len(split) > len(whole)
    with Served(MockServer(model).endpoint(), model.tokenizer, None).connected(
        WorkFolder(), None
    ) as remote:
        total = score(remote, [split]).log_prob.sum()
    assert float(total) == pytest.approx(float(score(model, [whole]).log_prob.sum()), abs=1e-4)


def shift(found):
    for name in ("token_logprobs", "top_logprobs"):
        found[name][1:] = [*found[name][2:], found[name][-1]]


def drop_some(found):
    for column in found.values():
        del column[2:5]


@pytest.mark.parametrize(
    ("quirk", "message"),
    [
        ({"echoes": False}, "does not return the log-probabilities of a prompt"),
        ({"most_top": 0}, "does not return the log-probabilities of a prompt"),
        ({"spoil": shift}, "don't line up"),
        ({"spoil": drop_some}, "don't line up"),
    ],
)
def test_a_wrong_server_is_refused_before_any_record_is_sent(case, model, quirk, message):
    server = MockServer(model, **quirk)
    with pytest.raises(reticent.InputError, match=message):
        audit(case, server.endpoint())
    assert all(body["prompt"].removeprefix("<s>").startswith("The f") for body in server.bodies)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (None, None, r"\d+ log-probabilities for \d+ tokens"),
        ("token_logprobs", None, "no log-probability for some"),
        ("token_logprobs", 0.5, "no valid completion"),
        ("token_logprobs", 0.0, "likelier than the likeliest"),
        ("tokens", "other", "another text"),
    ],
)
def test_each_later_reply_is_checked_too(case, model, column, value, message):
    def spoil(found):
        if "".join(found["tokens"]).startswith(case.members[7]):
            found[column].__setitem__(3, value) if column else drop_some(found)

    with pytest.raises(reticent.InputError, match=message):
        audit(case, MockServer(model, spoil=spoil).endpoint())


def test_the_tokenizer_must_be_given_and_be_the_servers(case, model):
    endpoint = MockServer(model).endpoint()
    with pytest.raises(reticent.InputError, match="needs the served model's tokenizer"):
        audit(case, endpoint, base=None)
    other = tiny_tokenizer(text=["The ferry left Oslo"] * 9)
    with pytest.raises(reticent.InputError, match="cuts a test text into"):
        audit(case, endpoint, base=None, tokenizer=other)
    alone = audit(case, endpoint, base=None, tokenizer=str(case.base), attacks=[])
    assert "--base" in alone.verdict.queries.summary


def test_a_spent_budget_keeps_the_replies_until_the_audit_is_done(case, model, tmp_path):
    def records_sent(served, **options):
        server = MockServer(served)
        try:
            audit(case, server.endpoint(**options), 50, work=tmp_path)
        except reticent.InputError as error:
            message = str(error)
        else:
            message = ""
        assert len(server.requests) <= options.get("max_queries", 1000)
        return {body["prompt"].removeprefix("<s>") for body in server.bodies} & texts, message

    texts = {*case.members[:50], *case.non_members[:50]}
    first, message = records_sent(model, max_queries=PROBES + 70)
    assert "budget of 100 queries is spent" in message
    assert 30 < len(first) < 100
    swapped, _ = records_sent(open_checkpoint(case.base).load())
    assert swapped == texts  # another model at the same address
    assert records_sent(model) == (texts - first, "")
    assert records_sent(model) == (texts, "")
