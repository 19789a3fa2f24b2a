"""Fine-tuned models as people really save them."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from reticent.editing.editable import Editable
from reticent.errors import InputError
from reticent.lm.loading import open_checkpoint
from reticent.lm.scoring import mean_log_probs
from tests.lm.test_loading import edit_json
from tests.tiny import save, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = [300, 310, 320, 330, 5, 6, 7]
EMBEDDINGS = ["embed_tokens", "lm_head"]


def own_score(network):
    """As transformers and peft compute it."""
    ids = torch.tensor([IDS])
    return -network.eval()(input_ids=ids, labels=ids).loss.detach()[None]


def our_score(checkpoint):
    return mean_log_probs(checkpoint.load(), [IDS])


def trained(network, name="default", **settings):
    config = LoraConfig(**{"task_type": "CAUSAL_LM", "target_modules": ["q_proj"]} | settings)
    adapted, generator = get_peft_model(network, config, name), torch.Generator().manual_seed(0)
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return adapted


def llama(folder, **settings):
    save(tiny_model("llama", **settings), folder / "base")
    return open_checkpoint(folder / "base").load()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"modules_to_save": ["lm_head"]},
        {"modules_to_save": EMBEDDINGS},
        {"target_modules": ["q_proj", "lm_head"]},
        {"target_modules": ["q_proj", *EMBEDDINGS]},
        {"target_modules": ["q_proj", *EMBEDDINGS], "ensure_weight_tying": True},
        {"trainable_token_indices": [300, 310]},
        {"use_dora": True},
    ],
    ids=str,
)
def test_an_adapter_scores_as_in_peft_when_loaded_merged_and_saved(settings, tied, tmp_path):
    model = llama(tmp_path, tie_word_embeddings=tied)
    before = own_score(model.network)
    adapted = trained(model.network, **settings)
    adapted.save_pretrained(tmp_path / "adapter")
    copyable = not (tied and "ensure_weight_tying" in settings)  # peft ties them with views
    for source in [adapted] * copyable + [tmp_path / "adapter"]:
        checkpoint = open_checkpoint(source)
        torch.testing.assert_close(our_score(checkpoint), own_score(adapted))
        torch.testing.assert_close(our_score(checkpoint.base), before)
    Editable.adapter(checkpoint).save(tmp_path / "merged", as_adapter=False)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(own_score(plain), own_score(adapted))


@pytest.mark.parametrize("adapter", [False, True])
@pytest.mark.parametrize(("spare_rows", "multiple"), [(0, None), (0, 64), (40, None)])
def test_resized_embeddings_fit_the_base(spare_rows, multiple, adapter, tmp_path):
    """Qwen has spare rows, so resizing it to its tokenizer shrinks it."""
    model = llama(tmp_path, vocab_size=len(tiny_model().tokenizer) + spare_rows)
    model.tokenizer.add_special_tokens({"pad_token": "<pad>"})
    rows = model.network.resize_token_embeddings(len(model.tokenizer), multiple, False)
    network = trained(model.network) if adapter else model.network
    network.save_pretrained(tmp_path / "tuned")
    model.tokenizer.save_pretrained(tmp_path / "tuned")
    checkpoint = open_checkpoint(tmp_path / "tuned", tmp_path / "base")
    torch.testing.assert_close(our_score(checkpoint), own_score(network))
    assert checkpoint.base.load().embedding.num_embeddings >= rows.num_embeddings


def test_an_added_token_takes_none_of_the_bases_probability(tmp_path):
    """GPT-2's logits lie near -100, so a row drawn at random would outweigh all others."""
    model = tiny_model()
    model.head.weight[:, 0], model.final_norm.bias[0] = 1, -100
    before, base = own_score(model.network), save(model, tmp_path / "base")
    model.tokenizer.add_special_tokens({"pad_token": "<pad>"})
    model.network.resize_token_embeddings(len(model.tokenizer), mean_resizing=False)
    parent = open_checkpoint(save(model, tmp_path / "tuned"), base).base
    torch.testing.assert_close(our_score(parent), before, atol=0.01, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_sharded_model_in_half_precision_is_saved_in_it(dtype, tmp_path):
    model = tiny_model("llama")
    model.network.to(dtype).save_pretrained(tmp_path / "shards", max_shard_size="40KB")
    model.tokenizer.save_pretrained(tmp_path / "shards")
    checkpoint = open_checkpoint(tmp_path / "shards")
    saved = Editable(checkpoint, checkpoint.load()).save(tmp_path / "saved", as_adapter=False)
    assert saved.load().fingerprint() == checkpoint.load().fingerprint()
    assert {w.dtype for w in load_file(tmp_path / "saved/model.safetensors").values()} == {dtype}
    next((tmp_path / "shards").glob("model-00002*")).unlink()
    with pytest.raises(InputError, match="model-00002"):
        open_checkpoint(tmp_path / "shards").load()


def test_a_copy_in_bfloat16_keeps_its_rotary_frequencies_exact():
    model = tiny_model("llama")
    half = open_checkpoint(model.network, tokenizer=model.tokenizer).load(torch.bfloat16)
    assert half.head.weight.dtype == torch.bfloat16
    assert all(map(torch.equal, half.network.buffers(), model.network.buffers()))


def test_generation_settings_that_transformers_would_not_save_are_kept(tmp_path):
    base = save(tiny_model(), tmp_path / "base")
    edit_json(base / "generation_config.json", do_sample=False, temperature=0.6)
    checkpoint = open_checkpoint(base)
    Editable(checkpoint, checkpoint.load()).save(tmp_path / "saved", as_adapter=False)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert plain.generation_config.temperature == 0.6


def test_of_several_adapters_only_the_active_one_is_saved(tmp_path):
    adapted = trained(llama(tmp_path).network, "tuned")
    adapted.add_adapter("older", copy.deepcopy(adapted.active_peft_config))
    Editable.adapter(open_checkpoint(adapted)).save(tmp_path / "saved", as_adapter=True)
    assert [p.parent.name for p in tmp_path.rglob("adapter_model.safetensors")] == ["saved"]
    torch.testing.assert_close(our_score(open_checkpoint(tmp_path / "saved")), own_score(adapted))


def test_a_trainers_folder_and_a_checkpoint_without_a_tokenizer_say_what_to_name(tmp_path):
    model = llama(tmp_path)
    for step in (90, 100):
        model.network.save_pretrained(tmp_path / f"run/checkpoint-{step}")
    with pytest.raises(InputError, match=r"such as .*checkpoint-100"):
        open_checkpoint(tmp_path / "run")
    with pytest.raises(InputError, match=r"no tokenizer.*--base"):
        open_checkpoint(tmp_path / "run/checkpoint-100")
    assert open_checkpoint(tmp_path / "run/checkpoint-100", tmp_path / "base").tokenizer


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("base/config.json", {"num_hidden_layers": 1}, "layers that .* lacks"),
        ("base/config.json", {"architectures": ["LlamaForSequenceClassification"]}, "writes text"),
        ("base/config.json", {"vocab_size": 300}, "tokenizer has"),
        ("adapter/adapter_config.json", {"task_type": "SEQ_CLS"}, "writes text"),
        ("adapter/adapter_config.json", {"base_model_name_or_path": "adapter"}, "its own base"),
        (
            "adapter/adapter_config.json",
            {"base_model_name_or_path": "no/such/model", "revision": "step1"},
            "revision 'step1'",
        ),
    ],
)
def test_parts_that_do_not_belong_together_are_refused_unread(
    file, changes, cause, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    trained(llama(tmp_path).network).save_pretrained("adapter")
    edit_json(tmp_path / file, **changes)
    with pytest.raises(InputError, match=cause):
        open_checkpoint("adapter")
