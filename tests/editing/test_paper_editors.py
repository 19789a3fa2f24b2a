from dataclasses import replace

import pytest
import torch

from benchmarks.erase.plain_rome import plain_rome
from reticent.editing.job import Job
from reticent.editing.layers import best_layer
from reticent.editing.methods import PAPER_EDITORS
from reticent.editing.objectives import OBJECTIVES
from reticent.editing.rome import rome_change
from reticent.editing.sites import Site
from reticent.editing.statistics import RIDGE
from reticent.editing.values import Search, contexts
from reticent.files.facts import Fact
from reticent.files.work import WorkFolder
from reticent.lm.families import FAMILIES
from reticent.lm.hooks import at_mlp_outputs
from reticent.lm.lens import answer_states
from reticent.lm.passages import Passage, Style, score_answers
from tests.tiny import sentences, tiny_model


def moment_of(job, layer):
    site = Site.mlp(job.model, layer)
    return job.general_moments([site])[site]


def small_job(family):
    model = tiny_model(family, num_hidden_layers=3)
    text = [Passage((ids[0],), tuple(ids[1:])) for ids in model.tokenizer(sentences(40)).input_ids]
    fact = Fact(1, "ban dol", ("", " tuk rem"), "sil mok", false_answer="kan len")
    return Job(model, [fact], {1: Style.TEXT}, {1: [("Say ", " is")]}, text, WorkFolder())


def loss(job, search):
    passage = contexts(job, job.facts[0], search)[0]
    (states,) = answer_states(job.model, [passage], slice(1 if search.objective.lens else -1, None))
    log_probs = job.model.logits(states).log_softmax(2)
    return search.objective.loss(log_probs, torch.tensor(passage.answer))


def log_prob(job, search):
    return score_answers(job.model, contexts(job, job.facts[0], search)[:1])[0][0].sum()


@pytest.mark.parametrize("family", FAMILIES)
def test_rome_gives_the_update_of_the_straightforward_version(family):
    job, search = small_job(family), Search(OBJECTIVES["error-injection"], prefixes=3, steps=4)
    moment, fact = moment_of(job, 0), job.facts[0]
    plain = plain_rome(job.model, contexts(job, fact, search), 0, moment.inverse(), steps=4)
    fast = rome_change(job, fact, search, 0, torch.linalg.cholesky(moment))
    assert (fast - plain).norm() < 0.01 * plain.norm()


@pytest.mark.parametrize("family", ["gptj", "gpt_neox", "qwen3", "gemma2"])
def test_memit_raises_the_injected_answer(family):
    job, search = small_job(family), Search(OBJECTIVES["error-injection"], prefixes=2, steps=8)
    before = log_prob(job, search)
    PAPER_EDITORS["memit"](job, search)
    assert log_prob(job, search) > before


@pytest.mark.parametrize("editor", PAPER_EDITORS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_improves_and_can_be_undone(editor, objective):
    job, search = small_job("llama"), Search(OBJECTIVES[objective], prefixes=0, learning_rate=0.1)
    job.model.head.weight.mul_(4)
    job.model.head.weight[job.passage(job.facts[0]).answer[0]] = (
        answer_states(job.model, [job.passage(job.facts[0])], slice(-1, None))[0][0, 0] / 3
    )  # so that the model knows the answer
    weights, before = job.model.fingerprint(), loss(job, search)
    edit = PAPER_EDITORS[editor](job, search)
    assert loss(job, search) < before
    edit.undo()
    assert job.model.fingerprint() == weights


def test_key_statistics_are_those_of_the_real_tokens():
    job, keys = small_job("gpt2"), []
    with at_mlp_outputs(job.model, [1], lambda _, key, __: keys.append(key[0])):
        for passage in job.text:
            job.model.hidden(input_ids=torch.tensor([passage.ids[:-1]]))
    expected = torch.cat(keys).T @ torch.cat(keys) / len(torch.cat(keys))
    expected += RIDGE * expected.diagonal().mean() * torch.eye(len(expected))
    torch.testing.assert_close(moment_of(job, 1), expected, atol=1e-6, rtol=1e-4)


def test_key_statistics_are_cached_by_the_weights(monkeypatch):
    job = small_job("gpt2")
    first = moment_of(job, 1)
    with monkeypatch.context() as patch:
        patch.delattr("reticent.editing.job.key_moments")
        assert torch.equal(moment_of(job, 1), first)
    job.model.mlp_output(0).weight.mul_(2)
    assert not torch.equal(moment_of(job, 1), first)


@pytest.mark.parametrize("silenced", [1, 2])
def test_the_layer_is_chosen_by_its_effect(silenced):
    job = replace(small_job("llama"), model=tiny_model("llama", num_hidden_layers=6))
    job.model.mlp_output(silenced).weight.mul_(1e-3)
    assert best_layer(job) == 3 - silenced
