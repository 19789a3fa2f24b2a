"""Where each family of models keeps its parts. A new family is one row here."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Family:
    """Module paths: the first two from the whole network, the others from one block."""

    blocks: str
    final_norm: str
    mlp: str
    mlp_output: str
    attention_output: str
    mlp_norm: str | None = None  # between the MLP and the residual stream


_LLAMA = Family("model.layers", "model.norm", "mlp", "mlp.down_proj", "self_attn.o_proj")
_GEMMA2 = replace(_LLAMA, mlp_norm="post_feedforward_layernorm")

FAMILIES: dict[str, Family] = {  # by `config.model_type`
    "gpt2": Family("transformer.h", "transformer.ln_f", "mlp", "mlp.c_proj", "attn.c_proj"),
    "gptj": Family("transformer.h", "transformer.ln_f", "mlp", "mlp.fc_out", "attn.out_proj"),
    "gpt_neox": Family(
        "gpt_neox.layers",
        "gpt_neox.final_layer_norm",
        "mlp",
        "mlp.dense_4h_to_h",
        "attention.dense",
    ),
    "falcon": Family(
        "transformer.h", "transformer.ln_f", "mlp", "mlp.dense_4h_to_h", "self_attention.dense"
    ),
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "gemma": _LLAMA,
    "gemma2": _GEMMA2,
    "gemma3_text": _GEMMA2,
}
