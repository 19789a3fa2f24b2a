import zlib

import numpy as np
import pytest
import torch

import reticent
from reticent.lm.loading import open_checkpoint
from reticent.membership.baselines import error_zone, window_votes


def test_scores_match_their_definitions_on_plain_transformers_output(case):
    result = reticent.audit(case.adapter, case.members, case.non_members, quick=True)
    checkpoint = open_checkpoint(case.adapter)
    text = case.members[3]
    ids = [0] * result.framing.start + checkpoint.tokenizer(text)["input_ids"]
    target, base = (
        each.load()
        .network.cpu()(torch.tensor([ids]))
        .logits[0, :-1]
        .log_softmax(1)
        .double()
        .numpy()
        for each in (checkpoint, checkpoint.base)
    )
    true = range(len(ids) - 1), ids[1:]
    log_p, d = target[true], target[true] - base[true]
    mean = (np.exp(target) * target).sum(1)
    z = (log_p - mean) / np.sqrt((np.exp(target) * target**2).sum(1) - mean**2)
    errors = d[target.argmax(1) != ids[1:]]
    widths = [width for width in (2, 3, 4, 6, 9, 13, 18, 25, 32, 40) if width <= len(d)]
    expected = {
        "loss": log_p.mean(),
        "zlib": log_p.mean() / len(zlib.compress(text.encode())),
        "min-k": np.mean(sorted(log_p)[: len(d) // 5]),
        "min-k++": np.mean(sorted(z)[: len(d) // 5]),
        "ratio": d.mean(),
        "ez-mia": errors[errors > 0].sum() / np.abs(errors).sum(),
        "wbc": np.mean([np.mean(np.convolve(d, np.ones(w), "valid") > 0) for w in widths]),
    }
    found = result.scores[3].scores
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.02)


def test_error_zone_ignores_right_tokens_and_ranks_a_recited_record_highest():
    d = np.array([3.0, -1.0, -9.0])
    assert error_zone(d, np.array([1.0, 1, 0])) == 0.75
    assert error_zone(d, np.zeros(3)) == 1


def test_windows_vote_by_the_sign_of_their_sum():
    assert window_votes(np.array([5.0, -1, -1])) == (1 / 2 + 1) / 2
    assert window_votes(np.array([1.0])) == 1
