"""The table of attacks. A new attack is one row here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from reticent.errors import InputError
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.model import Served
from reticent.lm.tokens import Part
from reticent.membership import baselines, ours, weights
from reticent.membership.evidence import Evidence
from reticent.membership.judges import Scorer
from reticent.membership.statistics import Scores
from reticent.membership.variants import Domain, Variant

TRAINED = frozenset({"fine-tuned", "distilled", "self-prompted"})


@dataclass(frozen=True)
class Attack:
    about: str
    score: Callable[[Evidence], Scores]
    needs: tuple[str, ...] = ()  # the work it takes beside the target's pass; see `planning.COSTS`
    default: bool = True


def _zlib(evidence: Evidence) -> Scores:
    completion = evidence.part == Part.COMPLETION
    texts = (
        "".join(t.content for t in entry.record.turns if (t.role == "assistant") == completion)
        for entry in evidence.passes.cohort.records
    )
    return evidence.fit("target") / [baselines.compressed_length(text) for text in texts]


def _min_k_plus(evidence: Evidence) -> Scores:
    target = evidence.passes.prediction("target")
    z = (target["log_prob"] - target["mean"]) / np.maximum(target["spread"], 1e-6)
    return evidence.each(baselines.lowest_mean, z)


def _error_zone(evidence: Evidence) -> Scores:
    target = evidence.passes.prediction("target")
    wrong = (target["log_prob"] < target["best"] - 1e-4).astype(float)
    return evidence.each(baselines.error_zone, evidence.lead("base"), wrong)


def _ratio(reference: Scorer, evidence: Evidence) -> Scores:
    return evidence.mean(evidence.lead(reference))


def _spv(domain: Domain, evidence: Evidence) -> Scores:
    return evidence.peak("target", domain) - evidence.peak("self-prompted", domain)


def _neighbourhood(evidence: Evidence) -> Scores:
    pairs = range(evidence.passes.spv.pairs)
    around = [evidence.fit("target", Variant("semantic", pair, 1)) for pair in pairs]
    return evidence.fit("target") - np.mean(around, 0)


ATTACKS: dict[str, Attack] = {
    "queries": Attack("token calibration against references (ours)", ours.queries),
    "weights": Attack(
        "the weights' change regressed on the records' gradients (ours)",
        ours.weights,
        ("gradients", "base"),
    ),
    "loss": Attack("mean log-probability", lambda evidence: evidence.fit("target")),
    "zlib": Attack("mean log-probability over the compressed length", _zlib),
    "min-k": Attack(
        "Min-K%: the least likely fifth of the tokens",
        lambda evidence: evidence.each(baselines.lowest_mean, evidence.passes.log_probs("target")),
    ),
    "min-k++": Attack(
        "Min-K%++: the lowest fifth of the tokens by z-score", _min_k_plus, ("moments",)
    ),
    "ratio": Attack("lead over the base model", partial(_ratio, "base"), ("base",)),
    "ez-mia": Attack(
        "EZ-MIA: lead over the base where the top token is wrong", _error_zone, ("base",)
    ),
    "wbc": Attack(
        "WBC: lead over the base, voted on by sliding windows",
        lambda evidence: evidence.each(baselines.window_votes, evidence.lead("base")),
        ("base",),
    ),
    "lira": Attack(
        "lead over a reference fine-tuned on similar text",
        partial(_ratio, "fine-tuned"),
        ("fine-tuned",),
    ),
    "spv-reference": Attack(
        "SPV-MIA without pairs: lead over the self-prompted reference",
        partial(_ratio, "self-prompted"),
        ("self-prompted",),
    ),
    "spv": Attack(
        "SPV-MIA with pairs in the embedding domain",
        partial(_spv, "embedding"),
        ("self-prompted", "embedding pairs", "embedding reference pairs"),
        default=False,
    ),
    "spv-variation": Attack(
        "SPV-MIA's embedding pairs without the reference",
        lambda evidence: evidence.peak("target", "embedding"),
        ("embedding pairs",),
        default=False,
    ),
    "spv-semantic": Attack(
        "SPV-MIA with pairs in the semantic (T5) domain",
        partial(_spv, "semantic"),
        ("self-prompted", "neighbours", "semantic pairs", "semantic reference pairs"),
        default=False,
    ),
    "spv-semantic-variation": Attack(
        "SPV-MIA's semantic pairs without the reference",
        lambda evidence: evidence.peak("target", "semantic"),
        ("neighbours", "semantic pairs"),
        default=False,
    ),
    "neighbourhood": Attack("lead over T5 neighbours", _neighbourhood, ("neighbours",), False),
}


def choose_attacks(
    names: Sequence[str], checkpoint: Checkpoint | Served, *, quick: bool
) -> tuple[list[str], dict[str, str]]:
    """The attacks to run, and why any other of the set can't. One that is named must be able to.

    `default` and `all` stand for those sets.
    """
    names = [name.lower() for name in names] or ["default"]
    sets = {"all": list(ATTACKS), "default": [n for n, a in ATTACKS.items() if a.default]}
    if unknown := [name for name in names if name not in ATTACKS and name not in sets]:
        raise InputError(
            f"Unknown attack '{unknown[0]}'. Choose from: {', '.join([*sets, *ATTACKS])}."
        )
    wanted = {each for name in names for each in sets.get(name, [name])}
    found = {name: _obstacle(name, checkpoint, quick) for name in ATTACKS if name in wanted}
    obstacles = {name: why for name, why in found.items() if why}
    if refused := [name for name in obstacles if name in names]:
        lines = (f"The attack '{name}' can't run: {obstacles[name]}." for name in refused)
        raise InputError("\n".join(lines))
    return [name for name in ATTACKS if name in wanted and name not in obstacles], obstacles


def _obstacle(name: str, checkpoint: Checkpoint | Served, quick: bool) -> str | None:
    needs = set(ATTACKS[name].needs)
    if "gradients" in needs:
        return weights.obstacle(checkpoint)
    if isinstance(checkpoint, Served) and needs & {"moments", "embedding pairs"}:
        return "it needs more of the model than an endpoint shows"
    if isinstance(checkpoint, Served) and "semantic pairs" in needs:
        needs.add("base")  # for the embeddings that the pairs are mirrored in
    if checkpoint.base is None and needs & {"base", *TRAINED}:
        return "it needs the base model, which --base names"
    if quick and needs & TRAINED:
        return "it trains a reference, which --quick rules out"
    return None
