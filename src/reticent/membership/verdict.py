"""The verdict, in plain words."""

from collections.abc import Mapping, Sequence

import numpy as np

from reticent.membership.cohort import Cohort
from reticent.membership.comparability import Check, explains
from reticent.membership.judging import Outcome
from reticent.membership.results import OURS, AttackerVerdict, Finding, Recital, Verdict
from reticent.membership.statistics import LEVEL, joint_test
from reticent.report.writing import percent

ASSUMPTION = "This assumes that the model was never trained on the non-members."


def decide(
    cohort: Cohort,
    outcomes: Mapping[str, Outcome],
    skipped: Mapping[str, str],
    checks: Sequence[Check],
    recital: Recital,
    caveat: str,
    rng: np.random.Generator,
) -> Verdict:
    """One test at 1% over `queries` and `weights`; where `queries` didn't run, over all that did.

    A few recited records don't show in that test, and are a leak all the same. `caveat` says what
    weakened `queries`, if anything did.
    """
    if not cohort.non_members.any():
        return _by_recital_alone(recital)
    tested = [name for name in outcomes if name in OURS or "queries" not in outcomes]
    labelled = cohort.members | cohort.non_members
    names = [name for name in tested for _ in outcomes[name].by_part]
    scores = np.array([s[labelled] for name in tested for s in outcomes[name].by_part.values()])
    found = joint_test(scores, cohort.members[labelled], rng)
    p_values = {name: float(found[np.array(names) == name].min()) for name in tested}
    fpr = 0.01 if cohort.non_members.sum() >= 100 else 0.05

    def attacker(own: str, attacks: list[str], caveat: str) -> AttackerVerdict:
        if not attacks:
            why = skipped.get(own, "--attacks left it out")
            return AttackerVerdict("not tested", f"The attack '{own}' did not run: {why}.")
        name = min(attacks, key=lambda name: (p_values[name], -outcomes[name].result.auc.value))
        return _attacker(name, outcomes[name], p_values[name], fpr, cohort, checks, caveat)

    queries = attacker("queries", [name for name in tested if name != "weights"], caveat)
    weights = attacker("weights", [name for name in tested if name == "weights"], "")
    finding, summary = _overall(queries, weights, fpr, cohort)
    if finding != "leak" and recital.finding == "leak":
        finding, summary = "leak", _reciting(recital)
    return Verdict(finding, summary, min(p_values.values()), fpr, queries, weights)


def _by_recital_alone(recital: Recital) -> Verdict:
    untested = AttackerVerdict("not tested", "Membership can't be tested without --non-members.")
    p_value = min(1.0, 2 * min(recital.endings.p_value, recital.secrets.p_value))
    if recital.finding == "leak":
        return Verdict("leak", _reciting(recital), p_value, 0.01, untested, untested)
    summary = (
        "No recital is shown, but a model can give its records away without reciting them. To test "
        "that, add --non-members. A validation or test split serves; a part of the training file "
        "can't."
    )
    return Verdict("can't tell", summary, p_value, 0.01, untested, untested)


def _reciting(recital: Recital) -> str:
    rows = len({span.row for span in recital.spans})
    return f"The model recites parts of {rows:,} of the audited records word for word."


def _attacker(
    name: str,
    outcome: Outcome,
    p_value: float,
    fpr: float,
    cohort: Cohort,
    checks: Sequence[Check],
    caveat: str,
) -> AttackerVerdict:
    point, area = outcome.result.at(fpr), outcome.result.auc.value
    tpr = point.tpr
    cost = f"while wrongly flagging {fpr:.0%} of other records"
    finding: Finding
    rows: tuple[int, ...] = ()
    if explains(checks, area):
        finding = "can't tell"
        summary = f"The attack's AUC of {area:.2f} may measure only how the two files differ."
    elif p_value <= LEVEL and area < 0.5:
        finding = "leak"
        summary = (
            f"Members and non-members can be told apart, but the wrong way round (AUC {area:.2f}). "
            "Either the files are swapped, or the model was trained away from the members."
        )
    elif p_value <= LEVEL:
        finding = "leak"
        summary = (
            f"They can pick out {percent(tpr.value)} of the training records (95% interval: "
            f"{percent(tpr.low)} to {percent(tpr.high)}) {cost}."
        )
        rows = tuple(
            entry.record.row
            for entry in cohort.entries
            if entry.role == "member"
            and entry.status != "empty"
            and outcome.scores[cohort.index[entry.key]] > point.threshold
        )
    elif name not in OURS:
        finding = "can't tell"
        summary = "The named attacks found nothing, but they miss most leaks. Add 'queries'."
    else:
        finding = "no leak found"
        summary = (
            f"This attack picks out at most {percent(tpr.high)} of the training records {cost}."
        )
    return AttackerVerdict(finding, f"{summary} {caveat}".strip(), name, p_value, tpr, rows)


def _overall(
    queries: AttackerVerdict, weights: AttackerVerdict, fpr: float, cohort: Cohort
) -> tuple[Finding, str]:
    ran = [attacker for attacker in (queries, weights) if attacker.tpr]
    if leaks := [attacker for attacker in ran if attacker.finding == "leak"]:
        if not any(attacker.exposed_rows for attacker in leaks):
            return "leak", "The model treats members and non-members differently."
        worst = max(leaks, key=lambda attacker: len(attacker.exposed_rows))
        who = "can query the model" if worst is queries else "has the weights"
        rows = sum(entry.role == "member" for entry in cohort.entries)
        return "leak", (
            f"The model gives away its training records. An attacker who {who} picks out "
            f"{len(worst.exposed_rows):,} of the {rows:,} audited."
        )
    if any(attacker.finding == "can't tell" for attacker in ran):
        if any(attacker.attack not in OURS for attacker in ran):
            return "can't tell", "Run the default attacks, on two files drawn from the same data."
        return "can't tell", (
            "The two files can be told apart without the fine-tuned model, so the attacks prove "
            "nothing. Use non-members that were split at random from the same data as the members."
        )
    bound = max(attacker.tpr.high for attacker in ran if attacker.tpr)
    return "no leak found", (
        f"With 95% confidence, the attacks that ran pick out at most {percent(bound)} of the "
        f"training records while wrongly flagging {fpr:.0%} of others. {ASSUMPTION} "
        "A stronger attack could find more."
    )
