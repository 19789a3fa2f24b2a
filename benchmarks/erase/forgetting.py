"""Forget a tenth of a fine-tune's records, beside training again without them and beside NPO.

Each method's adapter is kept in SCRATCH with its time. Delete it to run the method again.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.functional import logsigmoid
from torch.nn.utils.rnn import pad_sequence

from benchmarks.audit import cases
from benchmarks.erase.common import show
from reticent.editing.auditing import audit_saved
from reticent.editing.editable import Editable
from reticent.editing.forgetting.records import Deletion, forget
from reticent.editing.keep import Keep
from reticent.editing.request import Request
from reticent.files.records import read_records
from reticent.lm.loading import open_checkpoint

SMALL = {"model": cases.PYTHIA, "trained": 300, "audited": 300, "block": 24}
CASES = {
    "audit-case": cases.Case("agnews", 3, 1e-3, 8),  # the adapter is given; this recipe retrains
    "tofu": cases.Case("tofu", 3, 5e-4, 8, model=cases.SMOLLM_BASE),
    "small-lora": cases.Case("xsum", 3, 4e-4, 8, **SMALL),
    "small-full": cases.Case("agnews", 2, 3e-5, None, **SMALL),
}
NPO_BETA, NPO_RATE, NPO_EPOCHS = 0.1, 1e-4, 5


def losses(network, examples):
    """Each example's summed loss, and its number of tokens."""
    ids, labels = zip(*examples, strict=True)
    labels = pad_sequence(labels, True, -100).to(network.device)[:, 1:]
    logits = network(pad_sequence(ids, True).to(network.device)).logits[:, :-1]
    each = torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none")
    return each.sum(1), (labels >= 0).sum(1)


@torch.no_grad()
def mean_loss(network, examples):
    parts = [losses(network, examples[start : start + 8]) for start in range(0, len(examples), 8)]
    return float(sum(total.sum() for total, _ in parts) / sum(count.sum() for _, count in parts))


def npo(network, forgotten, kept):
    """Negative preference optimisation, with the usual loss on as many records to keep."""
    with torch.no_grad():
        before = torch.cat([losses(network, [one])[0] for one in forgotten])
    named = dict(network.named_parameters())
    weights = [w for name, w in named.items() if "lora_" in name] or list(named.values())
    weights = [weight.requires_grad_() for weight in weights]
    optimiser, generator = torch.optim.AdamW(weights, NPO_RATE), torch.Generator().manual_seed(0)
    for _ in range(NPO_EPOCHS):
        for step in torch.randperm(len(forgotten), generator=generator).split(8):
            now, _ = losses(network, [forgotten[index] for index in step])
            others = torch.randint(len(kept), step.shape, generator=generator)
            total, count = losses(network, [kept[index] for index in others])
            loss = -2 / NPO_BETA * logsigmoid(NPO_BETA * (now - before[step])).mean()
            (loss + total.sum() / count.sum()).backward()
            optimiser.step()
            optimiser.zero_grad()
    return network.requires_grad_(False)


class Trial:
    """`similar.jsonl` tells our method how far to go; the non-members that judge it are others."""

    def __init__(self, name, data, scratch):
        self.case = cases.CASES[f"forgetting-{name}"] = CASES[name]
        self.results, given = scratch / f"forgotten-{name}", name == "audit-case"
        folder = data / name if given else cases.build(f"forgetting-{name}", data, scratch)
        self.checkpoint = open_checkpoint(
            folder / ("adapter" if given else "model"), self.case.model
        )
        paths = [folder / f"{file}.jsonl" for file in cases.FILES]
        members, unseen, self.similar = map(read_records, paths)
        cut, tokenizer = len(members.records) // 10, self.checkpoint.tokenizer
        keep = Keep(records=members.records[cut:])
        self.request = Request([], keep, replace(members, records=members.records[:cut]), unseen)
        trained, self.held_out = (
            [cases.example(row, tokenizer) for row in cases.read_jsonl(path)] for path in paths[:2]
        )
        self.forgotten, self.kept = trained[:cut], trained[cut:]

    def unedited(self):
        return self.checkpoint.load_unmerged() if self.case.rank else self.checkpoint.load().network

    def ours(self, calibrated=True):
        checkpoint, request = self.checkpoint, self.request
        editable = (
            Editable.adapter(checkpoint)
            if self.case.rank
            else Editable(checkpoint, checkpoint.load())
        )
        unseen = replace(self.similar, records=self.similar.records * calibrated)
        base = self.checkpoint.base.load()
        deletion = Deletion.of(replace(request, non_members=unseen), editable.model, base, 0)
        forget(editable, deletion)
        return editable.adapted or editable.model.network

    def ours_without_non_members(self):
        return self.ours(calibrated=False)

    def retraining(self):
        return cases.train(self.case, self.kept).eval()

    def npo(self):
        return npo(self.unedited(), self.forgotten, self.kept)

    def run(self, method):
        """The method's adapter, and the CPU seconds that it took."""
        folder = self.results / method
        if not (record := folder / "seconds.json").exists():
            started = time.process_time()
            getattr(self, method)().save_pretrained(folder)
            record.write_text(json.dumps(round(time.process_time() - started, 1)))
        return replace(self.checkpoint, weights=folder), json.loads(record.read_text())

    def judge(self, saved, sample, **options):
        keep, unseen = self.request.keep, self.request.non_members
        request = replace(
            self.request,
            keep=replace(keep, records=keep.records[:sample]),
            non_members=replace(unseen, records=unseen.records[:sample]),
        )
        with tempfile.TemporaryDirectory() as folder:
            audited = audit_saved(saved, "", request, Path(folder) / "audit", **options)
        return {attack: round(own["auc"], 3) for attack, own in audited["forgotten"].items()}


def main():
    methods = ["unedited", "ours", "ours_without_non_members", "retraining", "npo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--methods", nargs="*", default=methods, choices=methods)
    parser.add_argument("--no-audit", action="store_true", help="times and losses alone")
    parser.add_argument("--quick", action="store_true", help="audit without references")
    parser.add_argument("--sample", type=int, help="records a side, for the audit and the losses")
    options = parser.parse_args()
    audit = {"attacks": ["queries", "weights"], "quick": options.quick}
    trial = Trial(options.case, options.data, options.scratch)
    for method in options.methods:
        saved, seconds = trial.run(method)
        network = saved.load().network
        show(
            method=method,
            cpu_seconds=seconds,
            held_out_loss=round(mean_loss(network, trial.held_out[: options.sample]), 4),
            kept_loss=round(mean_loss(network, trial.kept[:40]), 4),
            auc=None if options.no_audit else trial.judge(saved, options.sample, **audit),
        )


if __name__ == "__main__":
    main()
