"""CPU seconds a fact for ROME with the original's settings, against the straightforward version."""

import time
from dataclasses import replace

import torch

from benchmarks.erase import common
from benchmarks.erase.plain_rome import plain_rome
from reticent.editing.layers import best_layer
from reticent.editing.objectives import OBJECTIVES
from reticent.editing.rome import rome_change
from reticent.editing.sites import Site
from reticent.editing.values import Search, contexts
from reticent.lm.loading import open_checkpoint


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def main():
    parser = common.arguments(__doc__, "openai-community/gpt2")
    parser.add_argument("--facts", type=int, default=5)
    options = parser.parse_args()
    model = replace(open_checkpoint(options.model), device=torch.device("cpu")).load()
    common.show_setting(options, model)
    facts = common.known_facts(model, common.read_set(options.data, "counterfact"), options.facts)
    job, *_ = common.prepare(model, facts, options)
    search, layer = Search(OBJECTIVES["empty-response"]), best_layer(job)
    site = Site.mlp(model, layer)
    factor = torch.linalg.cholesky(job.general_moments([site])[site])
    inverse, totals = torch.cholesky_inverse(factor), torch.zeros(2)
    for fact in facts:
        plain, slow = timed(plain_rome, model, contexts(job, fact, search), layer, inverse)
        change, fast = timed(rome_change, job, fact, search, layer, factor)
        cosine = torch.cosine_similarity(plain.flatten().double(), change.flatten().double(), 0)
        common.show(row=fact.row, plain=round(slow, 1), ours=round(fast, 2), cosine=float(cosine))
        totals += torch.tensor([slow, fast])
    slow, fast = (totals / len(facts)).tolist()
    common.show(layer=layer, plain=round(slow, 1), ours=round(fast, 2), ratio=round(slow / fast, 1))


if __name__ == "__main__":
    main()
