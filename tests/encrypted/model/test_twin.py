from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, BertModel

from reticent import InputError
from reticent.encrypted.conversion.teacher import load_teacher
from reticent.encrypted.model.circuit import forward, gather
from reticent.encrypted.model.running import tensors
from reticent.encrypted.model.twin import Twin
from reticent.files.examples import read_examples
from tests.encrypted.tiny import PLAIN, random_model


@pytest.fixture(scope="module")
def embedder(bert):
    return load_teacher(bert, 16).embedder


def test_attention_is_the_gaussian_kernel():
    layer = replace(random_model(heads=1).mapped(torch.tensor).layers[0], squarings=14)
    x = torch.tensor(np.random.default_rng(0).normal(size=(1, 5, 16)))
    q, k, v = (x[0] @ weight.T + bias for weight, bias in (layer.query, layer.key, layer.value))
    kernel = torch.exp(-torch.cdist(q, k).square() / (2 * 8**0.5))
    gathered = gather(Twin(torch.ones(1, 5)), layer, x, x)[0]
    torch.testing.assert_close(gathered, kernel @ v, atol=1e-3, rtol=0)


def test_padding_changes_neither_outputs_nor_witnesses(embedder):
    model, results = random_model().mapped(lambda a: torch.tensor(a).float()), []
    for tokens in (None, 16):
        x, mask = tensors(embedder, embedder.frame([[[7, 8], [9]]], tokens))
        twin = Twin(mask)
        results.append([forward(twin, model, x), *twin.witnesses])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("lengths", [(3,), (30,), (3, 4), (3, 30), (30, 2), (20, 9), (9, 20)])
def test_embeddings_are_those_of_bert(bert, embedder, lengths):
    texts = tuple(" ".join(PLAIN[n : 2 * n]) for n in lengths)
    framed = embedder.frame(
        embedder.tokenize(read_examples([texts if texts[1:] else texts[0]]), True)
    )
    theirs = AutoTokenizer.from_pretrained(bert)(
        *texts, truncation=True, max_length=16, return_tensors="pt"
    )
    expected = BertModel.from_pretrained(bert).embeddings(theirs.input_ids, theirs.token_type_ids)
    np.testing.assert_allclose(embedder.embed(framed), expected.detach(), atol=1e-5)


def test_a_long_text_is_refused_by_its_row(embedder):
    with pytest.raises(InputError, match=r"row 2: it has 17 tokens.*--truncate") as refusal:
        embedder.tokenize(read_examples(["", " ".join(PLAIN[:15])]), False)
    assert PLAIN[0] not in str(refusal.value)


def test_a_huge_text_is_refused_or_cut_before_it_is_tokenised(embedder):
    huge = read_examples(["", "banta " * 1_000_000])
    with pytest.raises(InputError, match=r"row 2: it has 6,000,000 characters.*--truncate"):
        replace(embedder, tokenizer=None).tokenize(huge, False)
    assert embedder.tokenize(huge, True) == embedder.tokenize(
        read_examples(["", "banta " * 20]), True
    )
