import errno
import json

import pytest
import torch
from huggingface_hub.errors import IncompleteSnapshotError, LocalEntryNotFoundError
from safetensors.torch import load_file, save_file

from reticent.errors import InputError
from reticent.lm import hardware
from reticent.lm.families import FAMILIES
from reticent.lm.loading import open_checkpoint, own_tokenizer
from reticent.lm.scoring import mean_log_probs
from reticent.lm.training import Recipe, fine_tune
from tests.tiny import save, sentences, tiny_model, tiny_tokenizer

SEQUENCES = [[300, 310, 320, 330], [5, 6, 7]]


def scores(checkpoint):
    return mean_log_probs(checkpoint.load(), SEQUENCES)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def base(tmp_path):
    return save(tiny_model(), tmp_path / "base")


@pytest.fixture
def tuned(base):
    model = open_checkpoint(base).load()
    adapted = fine_tune(model, SEQUENCES, Recipe(5, 1e-2), torch.Generator().manual_seed(0))
    adapted.save_pretrained(base.parent / "adapter")
    return adapted, base.parent / "adapter", mean_log_probs(model, SEQUENCES)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_loads_and_has_its_parts(family, tmp_path):
    saved = tiny_model(family)
    model = open_checkpoint(save(saved, tmp_path)).load()
    torch.testing.assert_close(mean_log_probs(model, SEQUENCES), mean_log_probs(saved, SEQUENCES))
    assert len(model.blocks) == 2
    assert model.mlp_output(1) in model.mlp(1).children()
    assert model.final_norm.weight.shape == (32,)


def test_an_adapter_finds_its_base_and_its_tokenizer(base, tuned):
    _, folder, expected = tuned
    checkpoint = open_checkpoint(folder)
    torch.testing.assert_close(scores(checkpoint), expected)
    torch.testing.assert_close(scores(checkpoint.base), scores(open_checkpoint(base)))


def test_a_loaded_model_is_copied_and_left_as_it_was(base, tuned):
    adapted, _, expected = tuned
    before = {name: weight.clone() for name, weight in adapted.state_dict().items()}
    checkpoint = open_checkpoint(adapted)
    torch.testing.assert_close(scores(checkpoint), expected)
    torch.testing.assert_close(scores(checkpoint.base), scores(open_checkpoint(base)))
    torch.testing.assert_close(adapted.state_dict(), before, atol=0, rtol=0)


def test_a_base_that_moved_is_named_and_can_be_replaced(base, tuned):
    _, folder, expected = tuned
    moved = base.rename(base.parent / "moved")
    with pytest.raises(InputError, match=r"--base.*unknown model"):
        open_checkpoint(folder)
    torch.testing.assert_close(scores(open_checkpoint(folder, moved)), expected)


def test_an_adapter_on_the_wrong_base_is_refused(tuned, tmp_path):
    deeper = save(tiny_model(num_hidden_layers=3), tmp_path / "deeper")
    edit_json(tuned[1] / "adapter_config.json", target_modules=["c_attn", "c_proj", "c_fc"])
    with pytest.raises(InputError, match="can't load the weights"):
        open_checkpoint(tuned[1], deeper).load()


def test_a_base_with_another_tokenizer_is_refused(base, tmp_path):
    other = save(tiny_model(), tmp_path / "other")
    tiny_tokenizer(text=[text.upper() for text in sentences(99)]).save_pretrained(other)
    with pytest.raises(InputError, match="another tokenizer"):
        open_checkpoint(base, other)


def test_tokens_added_in_fine_tuning_get_rows_in_the_base(base, tmp_path):
    model = open_checkpoint(base).load()
    model.tokenizer.add_special_tokens({"pad_token": "<pad>"})
    model.network.resize_token_embeddings(len(model.tokenizer), mean_resizing=False)
    parent = open_checkpoint(save(model, tmp_path / "tuned"), base).base
    assert parent.load().embedding.num_embeddings == len(model.tokenizer)
    assert parent.load().fingerprint() == parent.load().fingerprint()


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("gpt2", {"n_head": 4}),
        ("gpt_neox", {"use_parallel_residual": False}),
    ],
)
def test_a_config_that_changes_the_scores_changes_the_fingerprint(family, changes, tmp_path):
    model = tiny_model(family)
    first, copy, changed = (save(model, tmp_path / name) for name in "abc")
    edit_json(changed / "config.json", **changes)
    first, copy, changed = map(open_checkpoint, (first, copy, changed))
    assert not torch.allclose(scores(first), scores(changed))
    assert first.load().fingerprint() == copy.load().fingerprint() != changed.load().fingerprint()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "bert"}, "'bert' is not supported"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "can't read the model"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised"),
        ({"n_layer": 3}, "is missing"),
    ],
)
def test_models_that_cannot_be_trusted_are_refused(base, changes, cause):
    edit_json(base / "config.json", **changes)
    with pytest.raises(InputError, match=cause):
        open_checkpoint(base).load()


def test_broken_weights_are_refused(base):
    path = base / "model.safetensors"
    save_file({name: weight / 0 for name, weight in load_file(path).items()}, base / "new")
    (base / "new").replace(path)
    with pytest.raises(InputError, match="NaN"):
        open_checkpoint(base).load()
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="can't read the model"):
        open_checkpoint(base)
    path.rename(base / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled"):
        open_checkpoint(base)


def test_too_little_memory_is_refused_with_the_figure(base, monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda device: 1000)
    with pytest.raises(InputError, match=r"needs about \d+\.\d GiB"):
        open_checkpoint(base).load()


def test_the_hub_is_asked_for_no_weights_where_only_a_tokenizer_is_wanted(base, monkeypatch):
    asked = []

    def download(name, allow_patterns, **_):
        asked.extend(allow_patterns)
        return base

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert own_tokenizer("someone/huge")
    assert not any("safetensors" in pattern for pattern in asked)


def test_offline_a_cached_model_serves_and_a_full_disk_is_no_unknown_model(base, monkeypatch):
    failures = {
        "someone/cached": IncompleteSnapshotError("no trainer_state.json", snapshot_path=str(base)),
        "someone/mistyped": LocalEntryNotFoundError("offline"),
        "someone/large": OSError(errno.ENOSPC, "No space left on device"),
    }

    def download(name, **_):
        raise failures[name]

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert open_checkpoint("someone/cached").weights == base
    with pytest.raises(InputError, match="unknown model"):
        open_checkpoint("someone/mistyped")
    with pytest.raises(InputError, match="is a file"):
        open_checkpoint(base / "model.safetensors")
    with pytest.raises(OSError, match="No space left"):
        open_checkpoint("someone/large")
