"""A tiny BERT, made-up reviews for it, and rings far too small to be secure."""

import random
from dataclasses import replace

import numpy as np
import torch
from transformers import BertConfig, BertForSequenceClassification, BertModel, BertTokenizer

from reticent.encrypted import Converted
from reticent.encrypted.model.weights import Affine, Layer, Transformer
from reticent.encrypted.packing import plan
from reticent.encrypted.packing.layout import layouts_for
from reticent.encrypted.packing.schedule import depth_of
from reticent.encrypted.packing.tape import Tape
from reticent.encrypted.training import quotes
from tests.ckks.insecure import InsecureParameters
from tests.encrypted.serving import TRAINING_LOG_DEGREE

MAX_TOKENS = 16
PLAIN = [a + b + c for a in "bdklm" for b in "aeiou" for c in ("nta", "lko")]
MOODS = {"delighted": ["splendid", "superb"], "appalled": ["dreadful", "dismal"]}
# Each alone has a component in two features, which `with_traps` makes the model amplify.
TRAPS = {"wildquery": (0, "query"), "wildvalue": (2, "value")}
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
VOCABULARY = [*SPECIAL, *PLAIN, *(w for words in MOODS.values() for w in words), *TRAPS]


def reviews(count, seed=0):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        label = rng.choice(list(MOODS))
        words = rng.choices(PLAIN, k=rng.randint(2, 10)) + rng.choices(MOODS[label], k=2)
        rows.append({"text": " ".join(rng.sample(words, len(words))), "label": label})
    return rows


def tiny_bert(folder, *, labels=None, **settings):
    sizes = {
        "vocab_size": len(VOCABULARY),
        "hidden_size": 16,
        "intermediate_size": 40,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 32,
        "initializer_range": 0.15,
    }
    named = {"id2label": dict(enumerate(labels))} if labels else {}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        kind = BertForSequenceClassification if labels else BertModel
        network = kind(BertConfig(**sizes | named | settings)).requires_grad_(False)
    parts = network.base_model.embeddings
    for word, (feature, _) in TRAPS.items():
        for table in parts.word_embeddings, parts.position_embeddings, parts.token_type_embeddings:
            table.weight[:, feature] = table.weight[:, feature + 1]
        parts.word_embeddings.weight[VOCABULARY.index(word), feature] += 1
    network.save_pretrained(folder)
    BertTokenizer(vocab={word: i for i, word in enumerate(VOCABULARY)}).save_pretrained(folder)
    return folder


def use_insecure_rings(patch):
    def smallest(model, max_tokens):
        levels = depth_of(Tape(model, layouts_for(max_tokens, model.width, 512)[0]).steps)
        return InsecureParameters.levelled(levels, log_degree=10, scale_bits=36, digits=2)

    patch(plan, "Parameters", InsecureParameters)
    patch(quotes, "Parameters", InsecureParameters)
    patch(quotes, "_LOG_DEGREE", TRAINING_LOG_DEGREE)
    patch(plan, "_smallest_parameters", smallest)


def altered(folder, out, change=lambda model: model, **fields):
    """A copy of a converted model with other weights or another manifest."""
    old = Converted(folder)
    kept = set(type(old.manifest).model_fields) - {"head_width", "squarings", "files"}
    fields = {name: getattr(old.manifest, name) for name in kept} | fields
    Converted.save(out, change(old.model.mapped(np.copy)), old.embedder, **fields)
    return out


def with_traps(model):
    for feature, name in TRAPS.values():
        getattr(model.layers[0], name).weight[:, feature : feature + 2] += [150, -150]
    return model


def random_model(width=16, heads=2, head_width=8, inner=40, layers=2, outputs=3, squarings=4):
    rng = np.random.default_rng(0)

    def affine(rows, columns, size=1.0):
        weight = size * rng.normal(size=(rows, columns)) / columns**0.5
        return Affine(weight, 0.1 * rng.normal(size=rows))

    def layer():
        query, key, value = (affine(heads * head_width, width, 0.5) for _ in range(3))
        rest = (
            affine(width, heads * head_width, 0.5),
            affine(inner, width),
            affine(width, inner, 0.2),
        )
        skip = affine(width, width, 0.7).weight
        return Layer(query, key, value, *rest, skip, head_width, squarings)

    model = Transformer(tuple(layer() for _ in range(layers)), None)
    return replace(model, head=affine(outputs, width)) if outputs else model
