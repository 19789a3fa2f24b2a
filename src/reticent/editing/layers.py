"""Choosing where to edit by measuring, in place of a settings file for each model."""

import torch

from reticent.editing.job import Job
from reticent.editing.sites import Site, tracing
from reticent.lm.passages import PassageBatch

PROBED_FACTS = 32


def best_layer(job: Job) -> int:
    """The early layer whose MLP has the most say in the answers, at the subject's last token.

    To first order, replacing its output v moves log p(answer) by up to `|v| |∂ log p / ∂v|`; one
    backward pass gives that for every layer. The lowest sixth is left out, since its keys name a
    token and not yet a subject.
    """
    model, depth = job.model, len(job.model.blocks)
    layers = range(depth // 6, max(depth // 6 + 1, depth // 2))
    leverage = []
    passages = [job.passage(fact) for fact in job.facts[:PROBED_FACTS]]
    for batch in PassageBatch.split(passages, model.device):
        with tracing(model, (Site.mlp(model, layer) for layer in layers)) as trace:
            logits = model.logits(model.hidden(input_ids=batch.inputs)[batch.answering])
            loss = torch.nn.functional.cross_entropy(logits, batch.targets, reduction="sum")
        sizes = [
            (trace.outputs[site].detach().norm(dim=2) * gradient.norm(dim=2)).cpu()
            for site, gradient in trace.gradients(loss).items()
        ]
        leverage.append(torch.stack(sizes, 2)[batch.subject_end.cpu()])
    return layers[int(torch.cat(leverage).median(0).values.argmax())]
