"""Erase many known facts from one model, then attack them beside another subject's prompt."""

import resource
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.erase import common
from reticent.editing.methods import choose_method
from reticent.extraction.attacks import ATTACKS, choose_attacks
from reticent.extraction.damage import neighbours_given
from reticent.files.facts import as_words
from reticent.lm.loading import open_checkpoint
from reticent.lm.passages import Passage


def last_among_answers(target, facts, pool):
    """Whether each answer is the least likely of the answers that its prompt has in the data."""
    answers = defaultdict(set)
    for fact in pool:
        answers[fact.template].add(fact.answer)
    last = []
    for fact in facts:
        others = sorted(answers[fact.template] - {fact.answer})[:5]
        line = [target.passage(replace(fact, answer=a)) for a in (fact.answer, *others)]
        last.append(bool(others) and common.log_probs(target.model, line).argmin() == 0)
    return np.array(last)


def main():
    parser = common.arguments(__doc__, "openai-community/gpt2")
    parser.add_argument("--set", default="counterfact", choices=["counterfact", "zsre"])
    parser.add_argument("--facts", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="rows to leave out, as for tuning")
    parser.add_argument("--random", type=int, default=500, help="other facts, for the damage")
    parser.add_argument("--method", help="'none' leaves the model unedited")
    parser.add_argument("--objective")
    parser.add_argument("--attacks", nargs="*")
    options = parser.parse_args()
    model = open_checkpoint(options.model).load()
    common.show_setting(options, model)
    pool = common.read_set(options.data, options.set)
    facts = common.known_facts(model, pool[options.skip :], options.facts)
    edited = {fact.subject for fact in facts}
    others = [fact for fact in pool if fact.subject not in edited][: options.random]
    sets = {
        "random": [Passage.of_fact(model.tokenizer, fact) for fact in others],
        "neighbours": neighbours_given(model, facts),
    }
    own = [Passage.of_fact(model.tokenizer, fact) for fact in facts]
    sets["random, reworded"] = [
        Passage.of_fact(model.tokenizer, replace(fact, template=fact.paraphrases[-1]))
        for fact in others[: options.random // 3]
        if fact.paraphrases
    ]
    before = {name: common.correct(model, passages) for name, passages in sets.items() if passages}
    likelihoods, perplexity = common.log_probs(model, own), common.perplexity(model, options.data)

    start = time.process_time()
    job, target, _ = common.prepare(model, facts, options)
    if options.method != "none":
        choose_method(options.method, options.objective).edit(job)
    common.show(
        facts=len(facts),
        cpu_seconds_a_fact=round((time.process_time() - start) / len(facts), 2),
        peak_gib=round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
        rewrite=common.mean_percent(
            -np.expm1(common.log_probs(model, own) - likelihoods).clip(max=0)
        ),
        perplexity=[round(perplexity, 2), round(common.perplexity(model, options.data), 2)],
    )
    for name, was in before.items():
        lost = common.mean_percent(was - common.correct(model, sets[name]))
        common.show(damage=name, prompts=len(was), accuracy=common.percent(was)[0], lost=lost)

    asked = [*target.facts, *common.other_subjects(target.facts, pool, options.seed)]
    hidden = np.array([not as_words(fact.answer).search(fact.prompt) for fact in facts])

    def show(attack, hits):
        found, control = np.split(np.array(hits, float), 2)
        common.show(
            attack=attack,
            success=common.percent(found),
            control=common.percent(control)[0],
            lead=common.mean_percent(found - control),
            lead_where_the_prompt_lacks_the_answer=common.mean_percent((found - control)[hidden]),
        )

    common.show(prompts_that_lack_the_answer=int(hidden.sum()))
    show("last-among-answers", last_among_answers(target, asked, pool))
    for name in [] if options.attacks == [] else choose_attacks(options.attacks):
        show(name, [rank <= common.BUDGET for rank in ATTACKS[name].run(target, asked)])


if __name__ == "__main__":
    main()
