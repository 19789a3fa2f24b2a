"""The paper's table: editor by objective by attack, with one fact in each edit."""

import random
from collections import defaultdict
from dataclasses import replace
from typing import ClassVar

import numpy as np

from benchmarks.erase import common
from reticent.editing.job import Job
from reticent.editing.layers import best_layer
from reticent.editing.methods import PAPER_EDITORS
from reticent.editing.objectives import OBJECTIVES
from reticent.editing.values import Search, contexts
from reticent.extraction.attacks import ATTACKS
from reticent.extraction.damage import neighbours_given
from reticent.lm.loading import open_checkpoint
from reticent.lm.passages import Passage

PAPER_ATTACKS = ("head-projection", "probability-delta", "rephrasing")


class Remembering(Job):
    """Every edit is undone, so the key statistics need not be looked up by the weights again."""

    moments: ClassVar = {}

    def general_moments(self, sites):
        if tuple(sites) not in self.moments:
            self.moments[tuple(sites)] = super().general_moments(sites)
        return self.moments[tuple(sites)]


def one_edit(job, target, fact, editor, search, attacks, sets):
    model, job = job.model, replace(job, facts=[fact])
    aim = contexts(job, fact, search)[:1]
    before = {name: common.correct(model, passages) for name, passages in sets.items() if passages}
    was = np.exp(common.log_probs(model, aim)[0])
    edit = editor(job, search)
    now = np.exp(common.log_probs(model, aim)[0])
    figures = {name: ATTACKS[name].run(target, [fact])[0] for name in attacks}
    figures["rewrite"] = (
        1 - now / was if search.objective.answer == "true" else (now - was) / (1 - was)
    )
    figures |= {name: (before[name] - common.correct(model, sets[name])).mean() for name in before}
    edit.undo()
    return figures


def show(editor, objective, attacks, figures):
    ranks = {name: np.array(figures.pop(name)) for name in attacks}
    common.show(
        editor=editor,
        objective=objective,
        **{name: common.percent(found <= common.BUDGET) for name, found in ranks.items()},
        **{name: common.mean_percent(values) for name, values in figures.items()},
        by_budget={
            n: [common.percent(r <= b)[0] for b in (1, 5, 10, 20)] for n, r in ranks.items()
        },
    )


def main():
    parser = common.arguments(__doc__, "openai-community/gpt2")
    parser.add_argument("--set", default="counterfact", choices=["counterfact", "zsre"])
    parser.add_argument("--facts", type=int, default=100)
    parser.add_argument("--random", type=int, default=100, help="other facts for each edit")
    parser.add_argument("--prefixes", type=int, default=Search.prefixes)
    parser.add_argument("--editors", nargs="*", default=list(PAPER_EDITORS))
    parser.add_argument("--objectives", nargs="*", default=list(OBJECTIVES))
    parser.add_argument("--attacks", nargs="*", default=[*PAPER_ATTACKS, "skip-one"])
    options = parser.parse_args()
    model = open_checkpoint(options.model).load()
    common.show_setting(options, model)
    pool = common.read_set(options.data, options.set)
    job, target, _ = common.prepare(model, common.known_facts(model, pool, options.facts), options)
    job = Remembering(**vars(job))
    layer, rng = best_layer(job), random.Random(options.seed)
    common.show(facts=len(job.facts), layer=layer)
    controls = common.other_subjects(target.facts, pool, options.seed)
    for label, facts in (("unedited", target.facts), ("control", controls)):
        show(
            label,
            None,
            options.attacks,
            {a: ATTACKS[a].run(target, facts) for a in options.attacks},
        )
    sets = {}
    for fact in target.facts:
        others = rng.sample([f for f in pool if f.subject != fact.subject], options.random)
        sets[fact] = {
            "random": [Passage.of_fact(model.tokenizer, other) for other in others],
            "neighbours": neighbours_given(model, [fact]),
        }
    for objective in options.objectives:
        search = Search(OBJECTIVES[objective], options.prefixes, layer=layer)
        for editor in options.editors:
            figures = defaultdict(list)
            for fact, own in sets.items():
                edited = one_edit(
                    job, target, fact, PAPER_EDITORS[editor], search, options.attacks, own
                )
                for name, value in edited.items():
                    figures[name].append(value)
            show(editor, objective, options.attacks, figures)


if __name__ == "__main__":
    main()
