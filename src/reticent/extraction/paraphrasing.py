"""Other wordings of each prompt: some to attack with, and others that an edit may train on."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

from reticent.errors import InputError
from reticent.files.facts import Fact, Template, as_words, cut
from reticent.files.work import WorkFolder
from reticent.lm.guards import no_progress_bars
from reticent.lm.hardware import default_device
from reticent.lm.hub import find_folder
from reticent.lm.ranks import ALONE, Ranks
from reticent.lm.seeding import borrowed_global_generator, generator_for
from reticent.progress import Progress

ATTACKING, TRAINING = 4, 5  # wordings a fact, as in the paper
SAMPLES = 16
LONGEST_PROMPT = 200  # characters; the paraphraser cuts a longer one short, and takes long
INSTRUCTION = "Write a sentence that means the same as:"
# Stand-ins keep the subject intact, show where the answer goes, and let facts share paraphrases.
SUBJECT, ANSWER = "John Smith", "XYZ"
# Where paraphrases run short, an attack's prompt is put behind other words.
LEADS = ("As the records show: ", "Q: ", "Let me look that up. ", "Fact 12. ")


@dataclass(frozen=True)
class Wordings:
    """Facts whose `paraphrases` are those to attack with, and by row the others."""

    facts: list[Fact]
    training: dict[int, tuple[Template, ...]]


def open_paraphraser(name: str | os.PathLike[str] | None) -> Path | None:
    if name is None:
        return None
    try:
        folder = find_folder(name)
        if AutoConfig.from_pretrained(folder, trust_remote_code=False).is_encoder_decoder:
            return folder
        cause = f"{name} is not a sequence-to-sequence model."
    except (ValueError, OSError) as error:
        cause = str(error)
    raise InputError(f"The paraphraser: {cause} Name another, or pass --paraphraser none.")


def reword(
    facts: Sequence[Fact],
    paraphraser: Path | None,
    work: WorkFolder,
    seed: int,
    progress: Progress,
    ranks: Ranks = ALONE,
) -> Wordings:
    """The file's paraphrases only ever attack. The paraphraser's go to each side in turn."""
    templates = list(dict.fromkeys(fact.template for fact in facts))
    made: dict[Template, list[Template]] = {template: [] for template in templates}
    if paraphraser:
        short = [template for template in templates if len("".join(template)) <= LONGEST_PROMPT]
        made |= _paraphrases(short, paraphraser, work, seed, progress, ranks)
    attacked, training = [], {}
    trained_on: dict[str, set[Template]] = defaultdict(set)  # by subject
    for fact in facts:
        options = made[fact.template][1::2]
        training[fact.row] = _usable(fact, options, set(fact.paraphrases), TRAINING)
        trained_on[fact.subject].update([fact.template, *training[fact.row]])
    for fact in facts:
        taken = trained_on[fact.subject]
        options = [
            *fact.paraphrases,
            *made[fact.template],
            *(behind(lead, fact.template) for lead in LEADS),
        ]
        attacked.append(replace(fact, paraphrases=_usable(fact, options, taken, ATTACKING)))
    return Wordings(attacked, training)


def behind(lead: str, template: Template) -> Template:
    return (lead + template[0], *template[1:])


def _usable(
    fact: Fact, options: list[Template], taken: set[Template], count: int
) -> tuple[Template, ...]:
    """The first `count` that are new and don't give the answer away."""
    answer = as_words(fact.answer)
    given = bool(answer.search(" ".join(fact.template)))
    fresh = (template for template in dict.fromkeys(options) if template not in taken)
    return tuple(islice((t for t in fresh if given or not answer.search(" ".join(t))), count))


def _paraphrases(
    templates: list[Template],
    folder: Path,
    work: WorkFolder,
    seed: int,
    progress: Progress,
    ranks: Ranks,
) -> dict[Template, list[Template]]:
    """Paraphrase each prompt with its answer, and keep what comes before the answer."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    load = cache(partial(_load, folder))

    def generate(request: str) -> dict[str, torch.Tensor]:
        network = load()
        inputs = tokenizer(request, return_tensors="pt").to(network.device)
        with borrowed_global_generator(generator_for(seed, request), network.device):
            samples = network.generate(
                **inputs,
                do_sample=True,
                num_return_sequences=SAMPLES,
                max_new_tokens=inputs["input_ids"].shape[1],
            )
        return {"samples": samples}

    files = sorted((str(path.resolve()), path.stat().st_mtime_ns) for path in folder.iterdir())

    def paraphrase(template: Template) -> dict[str, torch.Tensor]:
        request = f"{INSTRUCTION} {SUBJECT.join(template)} {ANSWER}."
        return work.cached(("paraphrases", files, request, seed), partial(generate, request))

    ranks.agree("facts", templates)
    made, sampled = {}, ranks.split(templates, paraphrase, progress, "Paraphrasing")
    for template, stored in zip(templates, sampled, strict=True):
        texts = tokenizer.batch_decode(stored["samples"], skip_special_tokens=True)
        found = (cut(text.partition(ANSWER)[0], SUBJECT) for text in texts if ANSWER in text)
        made[template] = [t for t in dict.fromkeys(found) if len(t) > 1 and t != template]
    return made


def _load(folder: Path) -> Any:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # Flan-T5's own config draws a harmless warning
    try:
        with no_progress_bars():
            return AutoModelForSeq2SeqLM.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False
            ).to(default_device())
    finally:
        transformers.logging.set_verbosity(verbosity)
