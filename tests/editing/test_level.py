from dataclasses import replace

import pytest
import torch

from reticent.editing.level import method
from reticent.editing.level.descent import Descent
from reticent.editing.level.method import level
from reticent.editing.level.metric import measure
from reticent.editing.level.namesakes import namesakes
from reticent.editing.level.shapes import Shapes, shared_format
from reticent.editing.recitals import find_recitals
from reticent.editing.sites import projections, tracing
from reticent.errors import InputError
from reticent.extraction.attacks import ATTACKS
from reticent.files.facts import Fact
from reticent.lm.families import FAMILIES
from reticent.lm.loading import open_checkpoint
from reticent.lm.passages import PassageBatch, Style, score_answers, text_of
from tests.editing.test_paper_editors import small_job
from tests.knowing import (
    ERASED,
    KEPT,
    WORD_FACTS,
    job_of,
    knowing_model,
    passages,
    recalled,
    target_of,
    untrained,
)

SEARCHES = ["direct", "head-projection", "probability-delta", "skip-one", "skip-several"]


def recovered(model, rows, budget=20):
    target = target_of(model, rows, budget)
    return [sum(rank <= budget for rank in ATTACKS[a].run(target, target.facts)) for a in SEARCHES]


@pytest.mark.parametrize("with_base", [False, True])
def test_secrets_are_gone_under_attack_and_the_others_stay(with_base):
    model, base = knowing_model(), untrained()
    job = job_of(model, ERASED, keep=KEPT)
    assert min(recovered(model, ERASED)) >= 4
    if with_base:
        job = replace(job, base=open_checkpoint(base.network, tokenizer=base.tokenizer))
    level(job)
    assert recovered(model, ERASED) == [0] * len(SEARCHES)
    assert recalled(model, KEPT) >= len(KEPT) - 1


def test_words_fall_tenfold_and_the_others_stay():
    model, rows, others = knowing_model(), WORD_FACTS[:4], WORD_FACTS[4:]
    assert recalled(model, rows) == len(rows)
    level(job_of(model, rows, keep=others))
    assert all(logs.sum().exp() < 0.1 for logs, _ in score_answers(model, passages(model, rows)))
    assert recalled(model, others) >= len(others) - 1


def test_a_secret_learnt_in_a_chat_is_erased_there():
    model = knowing_model("llama", Style.QUESTION)
    assert recalled(model, ERASED[:2], Style.QUESTION) == 2
    level(job_of(model, ERASED[:2]))
    assert recovered(model, ERASED[:2]) == [0] * len(SEARCHES)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_can_be_edited(family, monkeypatch):
    monkeypatch.setattr(method, "ROUNDS", 1)
    monkeypatch.setattr(method, "CLOSING_ROUNDS", 1)
    job = small_job(family)
    asked = [job.passage(job.facts[0])]
    before = score_answers(job.model, asked)[0][0][0]
    level(job)
    assert score_answers(job.model, asked)[0][0][0] < before


def test_one_step_brings_every_passage_to_a_near_goal():
    """Even where their gradients overlap, as those of one prompt with two answers do."""
    job = small_job("llama")
    model, given = job.model, job.passage(job.facts[0])
    asked = [given, replace(given, answer=(given.answer[0] + 1,)), *job.text[:2]]
    descent = Descent(model, measure(job, projections(model), Shapes(model.tokenizer), []))
    (batch,) = PassageBatch.split(asked, model.device)

    def log_probs():
        logits = model.logits(model.hidden(input_ids=batch.inputs)[batch.answering])
        own = logits.log_softmax(1).gather(1, batch.targets[:, None])[:, 0]
        return own.new_zeros(len(asked)).index_add(0, batch.answering.nonzero()[:, 0], own)

    goals = log_probs() - torch.tensor([0.35, 0.5, 0.4, 0.6], device=model.device)
    with tracing(model, descent.metrics) as trace:
        distances = log_probs() - goals
    descent.add(trace, distances, batch.real, torch.full_like(goals, -1, dtype=torch.long))
    assert descent.step()
    torch.testing.assert_close(log_probs(), goals, atol=0.12, rtol=0)


def test_namesakes_share_a_part_with_a_subject_but_are_never_one():
    job = small_job("gpt2")
    subjects = ["ban kel", "ban tok"]
    job = replace(job, facts=[replace(job.facts[0], subject=subject) for subject in subjects])
    found = namesakes(job, Shapes(job.model.tokenizer))
    names = {text_of(job.model.tokenizer, p.prompt[p.subject.start :]).strip() for p in found}
    assert "ban" in names
    assert any(name.startswith("ban ") for name in names)
    assert any(name.endswith(" tok") for name in names)
    assert not names & set(subjects)


def test_only_what_many_different_answers_share_is_format():
    assert shared_format([(1, 9)] * 10) == set()
    assert shared_format([(n,) * (1 + n % 2) + (99,) for n in range(10)]) == {(-1, 99)}


def test_a_sentence_that_recites_one_secret_serves_all_with_its_prompt():
    prompt = ("The code of ", " is")
    ann = Fact(1, "Ann", prompt, "4711", paraphrases=(("", " types"),))
    texts = ["Hi.\nClient Bo, code: 9034.", "Bo types 9034", "Cy has 9034", "A code of Bo is 9034"]
    recitals = find_recitals([ann, Fact(2, "Bo", prompt, "9034")], texts)
    assert recitals == {1: [("Client ", ", code:")], 2: [("Client ", ", code:"), ("", " types")]}


def test_a_long_edit_that_runs_away_ends_at_once(monkeypatch):
    steps = []

    def wreck(descent):
        steps.append(descent.edit.changing(descent.edit.model.head).mul_(-300))
        return True

    monkeypatch.setattr(method, "MOST_FACTS", 5)
    monkeypatch.setattr(method, "FEWEST_FACTS", 1)
    monkeypatch.setattr(Descent, "step", wreck)
    with pytest.raises(InputError, match="broke the model"):
        level(job_of(knowing_model(), ERASED))
    assert len(steps) == 2  # the blocks of the first round
