"""The original BERT."""

import copy
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoTokenizer,
    BertForSequenceClassification,
    BertModel,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging

from reticent.encrypted.model.embedding import Embedder, Framed
from reticent.encrypted.model.task import Task
from reticent.errors import InputError
from reticent.lm.guards import no_progress_bars
from reticent.lm.hub import find_folder

BertSource = str | os.PathLike[str] | PreTrainedModel
LEAST_TOKENS = 4


@dataclass(frozen=True)
class Teacher:
    network: Any  # a BertModel, or a BertForSequenceClassification if there is a task
    embedder: Embedder
    task: Task | None

    @torch.no_grad()
    def run(self, framed: Framed, *, attentions: bool = False) -> Any:
        ids, segments, mask = map(torch.from_numpy, framed)
        return self.network(
            input_ids=ids,
            token_type_ids=segments,
            attention_mask=mask.long(),
            output_hidden_states=True,
            output_attentions=attentions,
        )


def load_teacher(
    model: BertSource, max_tokens: int, tokenizer: PreTrainedTokenizerBase | None = None
) -> Teacher:
    name = str(model.name_or_path or "") if isinstance(model, PreTrainedModel) else os.fspath(model)
    try:
        network: Any = copy.deepcopy(model) if isinstance(model, PreTrainedModel) else _read(name)
        _require_bert(name, network.config)
        if tokenizer is None and not name:
            raise InputError("The model has no name to find its tokenizer by. Pass `tokenizer`.")
        tokenizer = tokenizer or AutoTokenizer.from_pretrained(
            find_folder(name), trust_remote_code=False
        )
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{name}: can't read the model: {cause}") from None
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise InputError(f"{name}: some weights are NaN or infinite; training diverged.")
    task = _task(name, network)
    network = network if task else network.base_model
    network.set_attn_implementation("eager")  # the others give no attention maps
    network.float().cpu().eval().requires_grad_(False)
    return Teacher(network, _embedder(name, network.base_model, tokenizer, max_tokens), task)


def _read(name: str) -> Any:
    folder = find_folder(name)
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{name} is an adapter. Merge it with merge_and_unload, and save that.")
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    _require_bert(name, config)
    classifies = "BertForSequenceClassification" in (config.architectures or ())
    kind: Any = BertForSequenceClassification if classifies else BertModel
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it would list the pre-training heads that are left out
    try:
        with no_progress_bars(), torch.random.fork_rng([]):
            network, loaded = kind.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True
            )
    finally:
        logging.set_verbosity(verbosity)
    if missing := [key for key in loaded["missing_keys"] if classifies or "pooler" not in key]:
        raise ValueError(f"{min(missing)} is missing")
    return network


def _require_bert(name: str, config: Any) -> None:
    positions = getattr(config, "position_embedding_type", "absolute")
    if config.model_type != "bert" or config.is_decoder or positions != "absolute":
        raise InputError(
            f"{name} is not a BERT encoder with absolute positions (its type is "
            f"'{config.model_type}'). Try google/bert_uncased_L-2_H-128_A-2."
        )


def _task(name: str, network: Any) -> Task | None:
    config = network.config
    if not isinstance(network, BertForSequenceClassification):
        return None
    if config.num_labels == 1 and config.problem_type != "multi_label_classification":
        return Task()
    if config.problem_type not in (None, "single_label_classification"):
        raise InputError(f"{name} gives several answers for a text. Use a model that gives one.")
    return Task(labels=[str(config.id2label[i]) for i in range(config.num_labels)])


def _embedder(name: str, bert: Any, tokenizer: Any, max_tokens: int) -> Embedder:
    config, parts = bert.config, bert.embeddings
    if not LEAST_TOKENS <= max_tokens <= config.max_position_embeddings:
        raise InputError(
            f"--max-tokens must be {LEAST_TOKENS} to {config.max_position_embeddings} for {name}."
        )
    marks = [tokenizer.cls_token_id, tokenizer.sep_token_id]
    # Without its files, transformers makes a tokenizer of the special tokens alone.
    if None in marks or not len(tokenizer.all_special_ids) < len(tokenizer) <= config.vocab_size:
        raise InputError(f"{name}: its tokenizer is missing or doesn't fit. Save it beside it.")
    if config.type_vocab_size < 2:
        raise InputError(f"{name} has no embedding for a second text. Use a BERT that has.")
    core = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    core.no_padding()
    core.no_truncation()
    tables = {
        "words": parts.word_embeddings.weight.numpy(),
        "positions": parts.position_embeddings.weight[:max_tokens].numpy(),
        "segments": parts.token_type_embeddings.weight[:2].numpy(),
        "gain": parts.LayerNorm.weight.numpy(),
        "shift": parts.LayerNorm.bias.numpy(),
        "epsilon": np.array([parts.LayerNorm.eps], np.float32),
        "marks": np.array(marks, np.int64),
    }
    return Embedder(core, tables)
