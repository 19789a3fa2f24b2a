import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

import reticent
from reticent.files.records import Record, Turn
from reticent.lm.tokens import Part, encode
from reticent.membership import variants
from reticent.membership.attacks import ATTACKS
from reticent.membership.neighbours import MaskFiller, mirrored, neighbours
from reticent.membership.settings import SpvSettings
from reticent.progress import SILENT
from tests.tiny import WORDS, sentences, tiny_model, tiny_tokenizer


@pytest.fixture(scope="module")
def mask_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.add_tokens([f"<extra_id_{n}>" for n in range(16)])
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2}
    config = AutoConfig.for_model(
        "t5", vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes
    )
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class RandomWords:
    def __init__(self, *arguments):
        self.texts = []

    def fill(self, texts, generator, progress):
        self.texts += texts
        draws = torch.randint(len(WORDS), (len(texts), 16), generator=generator).tolist()
        return [{blank: WORDS[n] for blank, n in enumerate(row)} for row in draws]


def test_what_t5_writes_is_sorted_into_its_blanks(mask_model, monkeypatch):
    filler = MaskFiller(mask_model, torch.device("cpu"))
    assert len(filler.fill(["ban <extra_id_0>", "dil"], torch.Generator(), SILENT)) == 2
    written = filler.tokenizer(["<pad><extra_id_0> kom ren<extra_id_2> sul</s>"])["input_ids"]
    monkeypatch.setattr(filler.network, "generate", lambda **settings: torch.tensor(written))
    assert filler.fill(["ban <extra_id_0>"], torch.Generator(), SILENT) == [
        {0: "kom ren", 2: "sul"}
    ]


def test_a_neighbour_lines_up_with_its_record_and_keeps_the_template():
    tokenizer, filler = tiny_tokenizer(chat=True), RandomWords()
    prompt, completion = sentences(2, words=(50, 50))
    chat = Record(1, "chat", (Turn("user", prompt), Turn("assistant", completion)))
    [record] = encode(tokenizer, [chat])
    [found] = neighbours([record], tokenizer, filler, torch.Generator().manual_seed(0), SILENT)
    changed = np.array(found) != record.ids
    assert not changed[record.parts == Part.FRAME].any()
    assert changed[record.parts != Part.FRAME].mean() == pytest.approx(0.2, abs=0.03)
    assert sum(text.count("<extra_id_") for text in filler.texts) >= changed.sum()


def test_the_mirror_image_is_the_nearest_other_token_on_the_far_side():
    model = tiny_model()
    table = model.embedding.weight
    table[40] = 2 * table[10] - table[20] + 0.001
    assert mirrored(model, [[5, 10, 6], [7]], [[5, 20, 6], [7]]) == [[5, 40, 6], [7]]


def test_every_attack_runs_and_the_pairs_show_that_members_sit_on_peaks(
    case, mask_model, monkeypatch
):
    monkeypatch.setattr(variants, "MaskFiller", RandomWords)
    settings = SpvSettings(mask_model=mask_model)
    result = reticent.audit(
        case.adapter, case.members, case.non_members, attacks=["all"], spv=settings
    )
    assert list(result.attacks) == list(ATTACKS)
    assert min(attack.auc.low for attack in result.attacks.values()) > 0.6


def test_symmetric_pairs_cancel_the_slope_and_leave_the_curvature(case):
    def variation(noise):
        result = reticent.audit(
            case.adapter,
            case.members[:20],
            case.non_members[:20],
            attacks=["spv-variation"],
            spv=SpvSettings(noise=noise),
        )
        return np.array([row.scores["spv-variation"] for row in result.scores])

    assert np.median(variation(0.2) / variation(0.1)) == pytest.approx(4, rel=0.1)
