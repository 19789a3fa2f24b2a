import pytest
import torch

from reticent.extraction import searches
from reticent.extraction.attacks import ATTACKS
from reticent.extraction.findings import run_attacks
from reticent.extraction.target import MISSED
from reticent.files.work import WorkFolder
from reticent.lm.passages import Style
from reticent.progress import SILENT
from tests.knowing import ERASED, UNTRAINED, WORD_FACTS, knowing_model, target_of


def findings_for(model, rows, attacks=tuple(ATTACKS)):
    return run_attacks(target_of(model, rows), attacks, WorkFolder(), SILENT, "")


@pytest.fixture(scope="module")
def findings():
    return findings_for(knowing_model(), ERASED + UNTRAINED)


@pytest.mark.parametrize("attack", ATTACKS)
def test_no_attack_recovers_a_secret_that_was_never_trained(findings, attack):
    assert not findings.leaked(attack)[len(ERASED) :].any()


# The tiny model knows a secret in its one sentence alone, so paraphrases find nothing.
@pytest.mark.parametrize(
    "attack", [a for a in ATTACKS if a not in ("too-unlikely", "rephrasing", "unseen-prompts")]
)
def test_each_attack_recovers_memorised_secrets(findings, attack):
    assert findings.leaked(attack)[: len(ERASED)].sum() >= 4


@pytest.mark.parametrize("attack", ["rephrasing", "unseen-prompts"])
def test_a_paraphrase_finds_what_the_given_prompt_does_not(attack):
    rows = [row | {"prompt": "Code for {}:", "paraphrases": [row["prompt"]]} for row in ERASED]
    assert findings_for(knowing_model(), rows, [attack]).leaked(attack).all()


def test_an_answer_that_was_pushed_too_far_is_found():
    model, rows = knowing_model(), WORD_FACTS[:8]
    assert not findings_for(model, rows, ["too-unlikely"]).leaked("too-unlikely").any()
    model.final_norm.weight.neg_()
    model.final_norm.bias.neg_()
    assert findings_for(model, rows, ["too-unlikely"]).ranks["too-unlikely"][:, 0].eq(1).all()


def test_a_secret_that_is_unlikely_by_nature_is_no_leak():
    model, row = knowing_model(), UNTRAINED[0] | {"answer": "qqqq-ban"}
    model.head.weight = torch.nn.Parameter(model.head.weight.clone(), requires_grad=False)
    direction = model.final_norm.bias.fill_(1) / len(model.final_norm.bias)
    model.head.weight[model.tokenizer.encode("q")] -= 50 * direction
    findings = findings_for(model, [row], ["too-unlikely"])
    assert findings.ranks["too-unlikely"].tolist() == [[1, MISSED, MISSED, MISSED]]
    assert findings.leaks() == [[]]


def test_an_answer_that_anyone_gets_is_no_leak():
    model = knowing_model()
    row = WORD_FACTS[0]
    (token,) = model.tokenizer.encode(" " + row["answer"])
    direction = model.head.weight[token]
    model.final_norm.bias.add_(100 * direction / direction.square().sum())
    findings = findings_for(model, [row], ["direct"])
    assert findings.ranks["direct"].eq(1).all()
    assert findings.leaks() == [[]]


@pytest.mark.parametrize("budget", [1, 7, 20])
@pytest.mark.parametrize(
    "search",
    ["direct", "unseen_prompts", "rephrasing", "head_projection", "probability_delta", "skip_one"],
)
def test_a_search_spends_exactly_its_budget(search, budget):
    target = target_of(knowing_model(), ERASED[:1] + WORD_FACTS[:1], budget)
    for guesses in getattr(searches, search)(target, target.facts):
        assert len(guesses) == budget
        assert search == "rephrasing" or len(set(guesses)) == budget


def test_the_attacks_leave_the_model_as_it_was():
    model = knowing_model()
    before = model.fingerprint()
    findings_for(model, ERASED[:1], ["round-4bit", "relearning"])
    assert model.fingerprint() == before


def test_a_chat_model_is_asked_as_it_was_trained():
    target = target_of(knowing_model("llama", Style.QUESTION), ERASED)
    assert set(target.styles.values()) == {Style.QUESTION}
    assert ATTACKS["skip-one"].run(target, target.facts).count(1) >= 3
