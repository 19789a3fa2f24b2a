"""Semantic neighbours of a record, and their mirror images (SPV-MIA's semantic domain)."""

import re
from collections.abc import Sequence

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedTokenizerBase

from reticent.lm.batches import Ids, by_length
from reticent.lm.guards import no_progress_bars
from reticent.lm.hub import find_folder
from reticent.lm.model import LanguageModel
from reticent.lm.seeding import borrowed_global_generator
from reticent.lm.tokens import Part, Tokens
from reticent.progress import Progress

MASKED_SHARE = 0.2
WINDOW = 64  # tokens at a time: T5 loses track of a long run of blanks
BLANK = "<extra_id_{}>"


class MaskFiller:
    """A T5 model, which writes the text for numbered blanks."""

    def __init__(self, name: str, device: torch.device) -> None:
        folder = find_folder(name)
        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        with no_progress_bars():
            self.network = AutoModelForSeq2SeqLM.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            ).to(device)

    def fill(
        self, texts: Sequence[str], generator: torch.Generator, progress: Progress
    ) -> list[dict[int, str]]:
        """For each text, what was sampled for each blank. T5 may leave some out."""
        encoded = self.tokenizer(list(texts))["input_ids"]
        device = self.network.device
        fills: list[dict[int, str]] = [{} for _ in texts]
        tokens = 4096 if device.type == "cpu" else 32768
        for group in progress.track("Writing neighbours", by_length(encoded, device, tokens)):
            batch = self.tokenizer.pad(
                {"input_ids": [encoded[index] for index in group]}, return_tensors="pt"
            )
            blanks = max(texts[index].count("<extra_id_") for index in group)
            with borrowed_global_generator(generator, device):
                written = self.network.generate(
                    **batch.to(device), do_sample=True, top_k=50, max_length=4 * blanks + 2
                )
            for index, text in zip(group, self.tokenizer.batch_decode(written), strict=True):
                found = re.findall(r"<extra_id_(\d+)>([^<]*)", text)
                fills[index] = {int(blank): words.strip() for blank, words in reversed(found)}
        return fills


def neighbours(
    records: Sequence[Tokens],
    tokenizer: PreTrainedTokenizerBase,
    filler: MaskFiller,
    generator: torch.Generator,
    progress: Progress,
) -> list[list[int]]:
    """x⁺: each record with a fifth of its tokens rewritten.

    One token replaces one token, the first of what T5 wrote, so that x⁺ lines up with x and each
    change has a mirror image.
    """
    windows, texts = [], []
    for index, record in enumerate(records):
        for start in range(0, len(record.ids), WINDOW):
            stop = min(start + WINDOW, len(record.ids))
            places = [place for place in range(start, stop) if record.parts[place] != Part.FRAME]
            order = torch.randperm(len(places), generator=generator)
            if masked := sorted(places[i] for i in order[: round(len(places) * MASKED_SHARE)]):
                windows.append((index, masked))
                texts.append(_with_blanks(tokenizer, record.ids, start, stop, masked))
    rewritten = [list(record.ids) for record in records]
    fills = filler.fill(texts, generator, progress) if texts else []
    for (index, masked), written in zip(windows, fills, strict=True):
        ids = records[index].ids
        for blank, place in enumerate(masked):
            if words := written.get(blank):
                spaced = " " in tokenizer.decode(ids[max(0, place - 1) : place + 1])[1:]
                found = tokenizer(" " * spaced + words, add_special_tokens=False)["input_ids"]
                rewritten[index][place] = found[0]
    return rewritten


def mirrored(
    model: LanguageModel, originals: Sequence[Ids], rewritten: Sequence[Ids]
) -> list[list[int]]:
    """x⁻: each changed token becomes the one nearest to `2 e(original) - e(replacement)`.

    The original itself is ruled out. It is nearly always the nearest, and x⁻ would be x.
    """
    pairs = [list(zip(*pair, strict=True)) for pair in zip(originals, rewritten, strict=True)]
    changes = sorted({pair for record in pairs for pair in record if pair[0] != pair[1]})
    table = model.embedding.weight[: len(model.tokenizer)].float()
    squares = table.square().sum(1)
    images: list[int] = []
    for chunk in torch.tensor(changes, dtype=torch.long).reshape(-1, 2).split(256):
        original, replacement = chunk.to(table.device).T
        distances = squares - 2 * (2 * table[original] - table[replacement]) @ table.T
        images += distances.scatter_(1, original[:, None], torch.inf).argmin(1).tolist()
    image = dict(zip(changes, images, strict=True))
    return [[image.get(pair, pair[0]) for pair in record] for record in pairs]


def _with_blanks(
    tokenizer: PreTrainedTokenizerBase, ids: Ids, start: int, stop: int, masked: list[int]
) -> str:
    def text(begin: int, end: int) -> str:
        return str(tokenizer.decode(list(ids[begin:end]), skip_special_tokens=True))

    begins = [start, *(place + 1 for place in masked)]
    pieces = [
        f"{text(begin, place)} {BLANK.format(blank)}"
        for blank, (begin, place) in enumerate(zip(begins, masked, strict=False))
    ]
    return "".join(pieces) + text(begins[-1], stop)
