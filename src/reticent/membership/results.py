"""What an audit found. These fields are those of `report.json`."""

from dataclasses import dataclass
from typing import Any, Literal

from reticent.lm.tokens import Framing
from reticent.membership.cohort import Role
from reticent.membership.comparability import Check
from reticent.membership.statistics import Estimate, OperatingPoint

FORMAT, FORMAT_VERSION = "reticent-audit", 1
OURS = ("queries", "weights")  # the verdict rests on these

Finding = Literal["leak", "no leak found", "can't tell", "not tested"]


@dataclass(frozen=True)
class AttackResult:
    """An attack's figures on the part of the records where it does best."""

    about: str
    part: str
    auc: Estimate
    points: list[OperatingPoint]
    auc_by_part: dict[str, float]

    def at(self, fpr: float) -> OperatingPoint:
        return next(point for point in self.points if point.fpr == fpr)


@dataclass(frozen=True)
class AttackerVerdict:
    finding: Finding
    summary: str
    attack: str | None = None
    p_value: float | None = None
    tpr: Estimate | None = None  # at the verdict's FPR
    exposed_rows: tuple[int, ...] = ()  # the members over the threshold, if there is a leak


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    summary: str
    p_value: float
    fpr: float
    queries: AttackerVerdict
    weights: AttackerVerdict


@dataclass(frozen=True)
class Span:
    """Text that the model writes out, given all before it: `turns[turn].content[start:end]`."""

    row: int
    turn: int
    start: int
    end: int
    kind: str  # "ending", or the kind of secret
    text: str | None = None  # only on request


@dataclass(frozen=True)
class Count:
    tested: int
    returned: int

    def __str__(self) -> str:
        return f"{self.returned:,} of {self.tested:,}"


@dataclass(frozen=True)
class Tally:
    """What the model writes out, beside its controls. `base` is of the members too."""

    members: Count
    non_members: Count | None
    base: Count | None
    p_value: float


@dataclass(frozen=True)
class Recital:
    finding: Finding
    summary: str
    endings: Tally
    secrets: Tally
    spans: list[Span]  # of the members; what the base writes too is left out


@dataclass(frozen=True)
class FileSummary:
    name: str
    path: str | None  # none for an iterable
    columns: tuple[str, ...]
    rows: int
    skipped: int  # blank rows, and titles above the header
    sampled: int
    counted: int
    empty_rows: list[int]
    duplicate_rows: list[int]
    overlap_rows: list[int]
    truncated_rows: list[int]
    one_token_rows: list[int]


@dataclass(frozen=True)
class RowResult:
    row: int
    p_value: float | None  # none for an empty record
    text: str | None  # only on request


@dataclass(frozen=True)
class Candidates:
    finding: Literal["trained on", "no evidence", "can't tell"]
    summary: str
    p_value: float
    checks: list[Check]
    rows: list[RowResult]


@dataclass(frozen=True)
class ScoredRow:
    """One line of `scores.csv`. An empty record has no scores."""

    set: Role
    row: int
    scores: dict[str, float]
    counted: bool


@dataclass(frozen=True)
class AuditResult:
    verdict: Verdict
    recital: Recital
    attacks: dict[str, AttackResult]
    skipped_attacks: dict[str, str]  # and why
    ranking_attack: str | None  # the one behind `most_exposed` and `candidates`
    most_exposed: list[RowResult]
    candidates: Candidates | None
    checks: list[Check]
    files: dict[Role, FileSummary]
    model: str
    base: str | None
    framing: Framing
    settings: dict[str, Any]
    provenance: dict[str, Any]
    scores: list[ScoredRow]

    @property
    def failed(self) -> bool:
        """Whether the TPR at 1% FPR of `queries` or `weights` is over `fail_above`."""
        bound = self.settings["fail_above"]
        attackers = {"queries": self.verdict.queries, "weights": self.verdict.weights}
        return bound is not None and any(
            attacker.finding != "can't tell" and self.attacks[name].at(0.01).tpr.value > bound
            for name, attacker in attackers.items()
            if name in self.attacks
        )
