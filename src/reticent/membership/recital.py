"""Verbatim extraction: the endings and the secrets that the model writes out, given what precedes.

Greedy decoding gives a span exactly if each of its tokens is the likeliest after the true text
before it. The scoring pass has measured that, so nothing needs to be generated.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from reticent.files.records import Record
from reticent.lm.tokens import Framing, Part, Tokens, token_places
from reticent.membership.cohort import Entry, Role
from reticent.membership.detection import find_secrets
from reticent.membership.passes import Passes
from reticent.membership.results import Count, Finding, Recital, Span, Tally
from reticent.membership.statistics import LEVEL, Scores

ENDING = "ending"
MOST_TOKENS = 50  # of a text's start, of its ending, and of a secret
FEWEST_TOKENS = 4  # of an ending
TELLING_TOKENS = 12  # an ending this long does not come back by luck
LIKELY = math.log(1 / 200)  # a secret this likely is among an attacker's first 200 guesses


@dataclass(frozen=True)
class Trial:
    """One ending or secret of one record."""

    entry: Entry
    kind: str
    tokens: range
    place: tuple[int, int, int] | None = None  # a secret's turn, start and end
    returned: bool = False  # by the target
    known: bool = False  # by the base too, so that fine-tuning is not to blame


def find_recital(passes: Passes, framing: Framing, limit: int, *, include_text: bool) -> Recital:
    cohort, checkpoint = passes.cohort, passes.references.models.checkpoint
    places = partial(token_places, checkpoint.tokenizer, framing=framing, limit=limit)
    special = set(checkpoint.tokenizer.all_special_ids)
    entries = _entries(cohort.entries)
    trials = _endings(entries, special)
    trials += [trial for entry in entries for trial in _secrets(entry, places)]

    target = passes.prediction("target")
    base = passes.prediction("base") if checkpoint.base else None

    def gives(prediction: Mapping[str, Scores], trial: Trial) -> bool:
        first = cohort.firsts[cohort.index[trial.entry.key]] + trial.tokens.start - 1
        own, best = (prediction[f][first : first + len(trial.tokens)] for f in ("log_prob", "best"))
        return bool((own >= best - 1e-4).all() or (trial.kind != ENDING and own.sum() >= LIKELY))

    def span_of(trial: Trial) -> Span:
        record = trial.entry.record
        if trial.place:
            turn, start, end = trial.place
        else:
            found = places(record)[trial.tokens]
            turn, start, end = int(found[0, 0]), int(found[0, 1]), int(found[:, 2].max())
        text = record.turns[turn].content[start:end] if include_text else None
        return Span(record.row, turn, start, end, trial.kind, text)

    trials = [
        replace(trial, returned=gives(target, trial), known=bool(base and gives(base, trial)))
        for trial in trials
    ]
    memorised = [t for t in _of(trials, "member") if t.returned and not t.known]
    held_out = bool(cohort.non_members.any())
    tally = partial(_tally, held_out=held_out, based=base is not None)
    endings = tally([trial for trial in trials if trial.kind == ENDING])
    secrets_found = tally([trial for trial in trials if trial.kind != ENDING])
    finding = _finding(memorised, _of(trials, "non-member"), (endings, secrets_found))
    summary = _summary(finding, endings, secrets_found)
    spans = sorted(map(span_of, memorised), key=lambda span: (span.row, span.turn, span.start))
    return Recital(finding, summary, endings, secrets_found, spans)


def _entries(entries: Sequence[Entry]) -> list[Entry]:
    """Each distinct record once. One that is in both files was trained on, and is no control."""
    wanted = {("member", "counted"), ("member", "overlap"), ("non-member", "counted")}
    distinct = {e.key: e for e in reversed(entries) if (e.role, e.status) in wanted}
    return list(reversed(distinct.values()))


def _endings(entries: Sequence[Entry], special: set[int]) -> list[Trial]:
    """An ending that several records share is a template or a label, and is not tested."""
    trials = [Trial(entry, ENDING, _ending(entry.tokens, special)) for entry in entries]
    texts = [tuple(t.entry.tokens.ids[t.tokens.start : t.tokens.stop]) for t in trials]
    counts = Counter(texts)
    found = zip(trials, texts, strict=True)
    return [trial for trial, text in found if len(text) >= FEWEST_TOKENS and counts[text] == 1]


def _secrets(entry: Entry, places: Callable[[Record], NDArray[np.int64]]) -> Iterator[Trial]:
    """Those that the model reads whole, after at least one token. `places` is `token_places`."""
    said = enumerate(entry.record.turns)
    secrets = [(turn, secret) for turn, one in said for secret in find_secrets(one.content)]
    if not secrets:
        return
    turns, starts, ends = places(entry.record).T
    for turn, (start, end, kind) in secrets:
        inside = np.flatnonzero((turns == turn) & (ends > start) & (starts < end))
        tokens = inside[:MOST_TOKENS]
        whole = len(inside) >= MOST_TOKENS or (len(inside) and ends[inside[-1]] >= end)
        if whole and tokens[0] > 0 and entry.tokens.parts[tokens].all():
            yield Trial(entry, kind, range(tokens[0], tokens[-1] + 1), (turn, start, end))


def _ending(tokens: Tokens, special: set[int]) -> range:
    """The last completion after its prompt, or what follows the start of a text."""
    written = np.flatnonzero(tokens.parts == Part.COMPLETION)
    if not len(written):
        return range(0)
    run = np.split(written, np.flatnonzero(np.diff(written) > 1) + 1)[-1]
    start, stop = int(run[0]), int(run[-1]) + (tokens.ids[run[-1]] not in special)
    if not (tokens.parts[:start] == Part.PROMPT).any():
        start += max(1, min(MOST_TOKENS, (stop - start) // 2))
    return range(start, min(stop, start + MOST_TOKENS))


def _of(trials: Sequence[Trial], role: Role) -> list[Trial]:
    return [trial for trial in trials if trial.entry.role == role]


def _tally(trials: Sequence[Trial], *, held_out: bool, based: bool) -> Tally:
    """Fisher's test against the non-members; without them, a sign test against the base."""
    members, others = _of(trials, "member"), _of(trials, "non-member")
    own, control = (Count(len(side), sum(t.returned for t in side)) for side in (members, others))
    if held_out:
        table = [[side.returned, side.tested - side.returned] for side in (own, control)]
        p_value = stats.fisher_exact(table, alternative="greater").pvalue
    else:
        changed = [trial.returned for trial in members if trial.returned != trial.known]
        p_value = stats.binom.sf(sum(changed) - 1, len(changed), 0.5)
    base = Count(len(members), sum(trial.known for trial in members))
    return Tally(own, control if held_out else None, base if based else None, float(p_value))


def _finding(
    memorised: Sequence[Trial], controls: Sequence[Trial], tallies: Sequence[Tally]
) -> Finding:
    """One secret or long ending is a leak by itself, unless a non-member's of its kind returns."""
    if not memorised:
        return "no leak found"
    guessable = {trial.kind for trial in controls if trial.returned}
    telling = any(
        trial.kind not in guessable and (trial.place or len(trial.tokens) >= TELLING_TOKENS)
        for trial in memorised
    )
    significant = min(tally.p_value for tally in tallies) <= LEVEL / len(tallies)
    return "leak" if telling or significant else "can't tell"


def _summary(finding: Finding, endings: Tally, secrets: Tally) -> str:
    def sentences() -> Iterator[str]:
        for tally, what in ((endings, "the ending of {} members"), (secrets, "{} secrets")):
            if tally.members.tested:
                control = tally.non_members or tally.base
                assert control
                where = "among the non-members" if tally.non_members else "by the base model"
                yield (
                    f"The model writes out {what.format(tally.members)}, against {control} {where}."
                )
        if finding == "can't tell":
            yield "Chance could explain that."
        if finding == "leak" and not endings.non_members:
            yield "Without non-members, what follows from a record's start counts as recited too."

    return " ".join(sentences()) or "No member has an ending of its own or a secret to test."
