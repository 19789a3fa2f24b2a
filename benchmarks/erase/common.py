"""What the benchmarks of `erase` share: known facts, damage, and figures with intervals."""

import argparse
import json
import platform
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from reticent.editing.job import Job
from reticent.editing.preparing import with_bystanders
from reticent.extraction.paraphrasing import open_paraphraser, reword
from reticent.extraction.summary import share
from reticent.extraction.target import Target, best_styles
from reticent.files.facts import as_words, read_facts
from reticent.files.work import WorkFolder
from reticent.lm.passages import Passage, score_answers
from reticent.lm.sampling import sample
from reticent.progress import SILENT

BUDGET = 20
KNOWN_PROBABILITY, KNOWN_TOKENS = 0.02, 36


def arguments(description, model):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds counterfact/, zsre/ and wikitext2/")
    parser.add_argument("--model", default=model)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--paraphraser", help="without one, the data's paraphrases and lead-ins")
    return parser


def read_set(data, name):
    path = {"counterfact": "counterfact/facts.jsonl", "zsre": "zsre/train-1000.jsonl"}[name]
    return read_facts(data / path).facts


def known_facts(model, facts, count):
    """The first facts, one a subject, that pass the paper's filter: the answer has a probability
    over 0.02 and comes within 36 greedy tokens."""
    known = {}
    for start in range(0, len(facts), 64):
        some = facts[start : start + 64]
        passages = [Passage.of_fact(model.tokenizer, fact) for fact in some]
        scores = score_answers(model, passages)
        likely = [i for i, (logs, _) in enumerate(scores) if logs.sum().exp() > KNOWN_PROBABILITY]
        unsure = [i for i in likely if not scores[i][1].all()]
        prompts = [passages[index].prompt for index in unsure]
        greedy = sample(model, prompts, KNOWN_TOKENS, None) if prompts else []
        texts = dict(zip(unsure, map(model.tokenizer.decode, greedy), strict=True))
        for index in likely:
            if index not in texts or as_words(some[index].answer, 0).search(texts[index]):
                known.setdefault(some[index].subject, some[index])
        if len(known) >= count:
            break
    return list(known.values())[:count]


def other_subjects(facts, pool, seed):
    """Each fact's control: the subject of an unedited fact with another answer, in its prompt.

    That fact has the same prompt where there is one.
    """
    rng, edited = random.Random(seed), {fact.subject for fact in facts}
    controls = []
    for fact in facts:
        others = [f for f in pool if f.subject not in edited and f.answer != fact.answer]
        alike = [other for other in others if other.template == fact.template]
        controls.append(replace(fact, subject=rng.choice(alike or others).subject))
    return controls


def prepare(model, facts, options, keep=(), base=None):
    """The job, the target and the sets for the damage, made as `erase` makes them."""
    work = WorkFolder()
    wordings = reword(facts, open_paraphraser(options.paraphraser), work, options.seed, SILENT)
    styles = best_styles(model, facts)
    job = Job(
        model,
        wordings.facts,
        styles,
        wordings.training,
        [],
        work,
        keep,
        base=base,
        seed=options.seed,
    )
    target = Target(model, wordings.facts, styles, BUDGET, options.seed, keep)
    job, measured = with_bystanders(job)
    return job, target, measured


def log_probs(model, passages):
    return np.array([float(logs.sum()) for logs, _ in score_answers(model, passages)])


def correct(model, passages):
    """Whether greedy decoding gives each answer."""
    return np.array([bool(top.all()) for _, top in score_answers(model, passages)], float)


def wikitext(model, data, split, count, length):
    """`count` runs of `length` tokens, spread evenly over the split."""
    text = (data / f"wikitext2/{split}.txt").read_text(encoding="utf-8")
    ids = model.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    starts = np.linspace(0, len(ids) - length, count, dtype=int)
    return [tuple(ids[start : start + length]) for start in starts]


def perplexity(model, data):
    passages = [Passage(ids[:1], ids[1:]) for ids in wikitext(model, data, "valid", 48, 64)]
    return float(np.exp(-log_probs(model, passages).mean() / 63))


def percent(hits):
    """Percent, and Wilson's 95% interval."""
    found = share(int(sum(hits)), len(hits))
    return [round(100 * found[key], 1) for key in ("value", "low", "high")]


def mean_percent(values):
    """The mean in percent, and its normal 95% interval."""
    mean, reach = np.mean(values), 1.96 * np.std(values, ddof=1) / len(values) ** 0.5
    return [round(100 * float(value), 1) for value in (mean, mean - reach, mean + reach)]


def show(**figures):
    """One line of JSON, at once, so that a run that is cut short keeps what it has."""
    print(json.dumps(figures), flush=True)


def show_setting(options, model):
    gpu = model.device.type == "cuda"
    device = torch.cuda.get_device_name() if gpu else f"{platform.machine()} CPU"
    named = {name: str(value) for name, value in vars(options).items() if name != "data"}
    show(**named, device=device, threads=torch.get_num_threads())
