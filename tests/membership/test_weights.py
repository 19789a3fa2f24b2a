import pytest
import torch

import reticent
from reticent.lm.batches import Batch
from reticent.lm.families import FAMILIES
from reticent.membership import weights
from reticent.membership.weights import adapter, dense
from tests.leaky import leaky_case
from tests.tiny import sentences, tiny_model

TEXTS = sentences(160, seed=6)


def fully_tuned(family, trained=lambda name: True):
    """One light epoch, which the published attacks see little of."""
    model = tiny_model(family, hidden_size=64)
    chosen = [w.requires_grad_() for name, w in model.network.named_parameters() if trained(name)]
    optimiser = torch.optim.AdamW(chosen, 1e-4)
    for start in range(0, 80, 8):
        batch = Batch.of(model.tokenizer(TEXTS[start : start + 8])["input_ids"], model.device)
        logits = model.logits(model.states(batch))
        torch.nn.functional.cross_entropy(logits, batch.targets).backward()
        optimiser.step()
        optimiser.zero_grad()
    return model


def audit(model, base, **options):
    options = {"attacks": ["weights"], "tokenizer": model.tokenizer, "base": base.network} | options
    return reticent.audit(model.network, TEXTS[:80], TEXTS[80:], **options)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "gpt2"])
def test_an_adapter_of_every_family_gives_its_members_away(family, tmp_path):
    case = leaky_case(tmp_path, family, count=30)
    result = reticent.audit(case.adapter, case.members, case.non_members, attacks=["weights"])
    assert result.attacks["weights"].auc.value > 0.85


@pytest.mark.parametrize("family", ["gpt2", "falcon", "gemma2"])
def test_a_full_fine_tune_gives_away_more_than_the_published_attacks_find(family):
    base = tiny_model(family, hidden_size=64)
    result = audit(fully_tuned(family), base, attacks=["weights", "ratio", "wbc", "ez-mia"])
    areas = {name: attack.auc.value for name, attack in result.attacks.items()}
    assert areas.pop("weights") > max(0.97, *areas.values())


def test_frozen_layers_blocks_of_records_and_little_memory(monkeypatch):
    monkeypatch.setattr(weights, "BLOCK", 60)
    monkeypatch.setattr(dense, "_allowance", lambda parameters: 1)
    model = fully_tuned("falcon", lambda name: "4h_to_h" in name)
    assert audit(model, tiny_model("falcon", hidden_size=64)).attacks["weights"].auc.low > 0.7


def test_an_adapter_works_in_blocks_and_in_part(case, monkeypatch, tmp_path):
    monkeypatch.setattr(weights, "BLOCK", 70)
    monkeypatch.setattr(adapter, "GRADIENT_BYTES", 2 * 67 * 1152 * 4)
    files = case.members, case.non_members
    result = reticent.audit(case.adapter, *files, attacks=["weights"], work=tmp_path / "work")
    assert result.attacks["weights"].auc.low > 0.7


def test_a_base_of_another_shape_is_refused():
    with pytest.raises(reticent.InputError, match="another architecture"):
        audit(tiny_model(hidden_size=64), tiny_model())
