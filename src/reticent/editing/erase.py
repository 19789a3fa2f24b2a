"""The `erase` job: attack, edit, save, and attack what was saved."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from reticent.editing import preflight
from reticent.editing.auditing import audit_saved
from reticent.editing.editable import Editable, is_plain_lora
from reticent.editing.forgetting.records import Deletion, forget
from reticent.editing.forgetting.steps import fine_tuned
from reticent.editing.job import Job
from reticent.editing.methods import DEFAULT_METHOD, Method, choose_method
from reticent.editing.outcome import Erasure, facts_compared, records_judged
from reticent.editing.preparing import with_bystanders
from reticent.editing.request import read_request
from reticent.errors import InputError
from reticent.extraction import DEFAULT_PARAPHRASER
from reticent.extraction.attacks import choose_attacks
from reticent.extraction.damage import Damage, score_sets
from reticent.extraction.findings import Findings, run_attacks
from reticent.extraction.paraphrasing import open_paraphraser, reword
from reticent.extraction.preflight import check_budget
from reticent.extraction.target import Target, best_styles
from reticent.files.outputs import check_free, new_folder
from reticent.files.records import read_records
from reticent.files.tables import Source
from reticent.files.work import WorkFolder
from reticent.lm.loading import ModelSource, open_checkpoint
from reticent.lm.model import LanguageModel
from reticent.progress import SILENT, Progress
from reticent.report.facts import write_erase_report
from reticent.report.writing import provenance

FORMAT_VERSION = 1
DAMAGE_TOKENS = 3000  # of each set of records
# A model has collapsed if its perplexity on general text goes from p to over `2 p + 10`. An
# overfitted model's own samples have p near 2, and rightly grow less likely with the facts gone.
COLLAPSE_FACTOR, COLLAPSE_MARGIN = 2, 10


def erase(
    model: ModelSource,
    facts: Source | None = None,
    *,
    out: str | os.PathLike[str],
    records: Source | None = None,
    from_audit: str | os.PathLike[str] | None = None,
    members: Source | None = None,
    keep: Source | None = None,
    non_members: Source | None = None,
    columns: Sequence[str] = (),
    base: ModelSource | None = None,
    as_adapter: bool = False,
    method: str | None = None,
    objective: str | None = None,
    text: Source | None = None,
    budget: int = 20,
    attacks: Sequence[str] | None = None,
    quick: bool = False,
    paraphraser: str | os.PathLike[str] | None = DEFAULT_PARAPHRASER,
    tokenizer: PreTrainedTokenizerBase | None = None,
    include_text: bool = False,
    work: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Erasure:
    """Write `model` to `out/model` without `facts`, `records` and the secrets that the audit in
    `from_audit` found; and beside it a report of the attacks on that folder.

    The arguments are the options of `reticent erase`. `model` itself is never changed. Bad input,
    and a collapse, raise `InputError`.
    """
    check_free(out)
    check_budget(budget)
    editor, names = choose_method(method, objective), choose_attacks(attacks)
    checkpoint, folder = open_checkpoint(model, base, tokenizer), WorkFolder(work)
    in_adapter = is_plain_lora(checkpoint) and editor.name == DEFAULT_METHOD
    preflight.check_model(checkpoint, records is not None, as_adapter and not in_adapter)
    request = read_request(
        checkpoint,
        folder,
        facts=facts,
        records=records,
        from_audit=from_audit,
        members=members,
        keep=keep,
        non_members=non_members,
        columns=columns,
    )
    general = [] if text is None else read_records(text, name="text").records
    rewriter = open_paraphraser(paraphraser if request.facts else None)

    loaded = checkpoint.load()
    inputs = {"model": loaded.fingerprint(), "facts": request.facts, "keep": request.keep}
    inputs |= {"text": general, "records": request.records.records}
    deletion = None
    if checkpoint.base and request.records.records:
        deletion = Deletion.of(request, loaded, checkpoint.base.load(), seed)
        request = request.with_recited(checkpoint, loaded, deletion.framing)
    preflight.check_memory(loaded, request, editor)
    wordings = reword(request.facts, rewriter, folder, seed, progress)
    styles = best_styles(loaded, request.facts)
    related = request.keep.passages(loaded) if request.facts else []
    target = Target(loaded, wordings.facts, styles, budget, seed, related)
    progress.note(preflight.announce(target, loaded, request, names, editor))
    job = Job(loaded, wordings.facts, styles, wordings.training, [], folder, related, seed=seed)
    job, measured = with_bystanders(replace(job, progress=progress), general)
    if deletion:
        sets = {"forgotten": deletion.forgotten, "non_members": deletion.unseen}
        for name, some in (sets if related else {"keep": deletion.kept} | sets).items():
            measured[name] = deletion.sample(loaded, some, DAMAGE_TOKENS)

    def attack(attacked: LanguageModel, stage: str) -> Findings | None:
        aimed = replace(target, model=attacked)
        return run_attacks(aimed, names, folder, progress, stage) if request.facts else None

    before, scores = attack(loaded, "Attacking the model as it was"), score_sets(loaded, measured)
    if in_adapter:
        loaded.network.to("meta")
    editable = Editable.adapter(checkpoint) if in_adapter else Editable(checkpoint, loaded)
    _edit(editable, job, editor, deletion)

    with new_folder(out) as draft:
        written = editable.save(draft / "model", as_adapter)
        saved = written.load()
        damage = {
            name: Damage.between(scores[name], now)
            for name, now in score_sets(saved, measured).items()
        }
        _refuse_collapse(damage["text"])
        after, audited = attack(saved, "Attacking the saved model"), None
        saved.network.to("meta")
        if request.non_members.records:
            options = {"quick": quick, "include_text": include_text, "seed": seed, "work": work}
            name = str(Path(out) / "model")
            audited = audit_saved(
                written, name, request, draft / "audit", progress=progress, **options
            )
        report = {
            "format": "reticent-erase",
            "version": FORMAT_VERSION,
            "method": editor.name,
            "objective": editor.objective,
            "budget": budget,
            **facts_compared(request, before, after, include_text),
            **records_judged(request, audited, include_text),
            "damage": {name: vars(measure) for name, measure in damage.items()},
            "provenance": provenance(seed, {k: folder.digest(v) for k, v in inputs.items()}),
        }
        write_erase_report(draft, report)
    return Erasure.of(report)


def _edit(editable: Editable, job: Job, editor: Method, deletion: Deletion | None) -> None:
    """Records first, since taking their steps back needs the weights as training left them."""
    model, base = editable.model, None if editable.adapted else editable.checkpoint.base
    if deletion:
        start = base.load() if base else None
        key = "forgetting", model.fingerprint(), start and start.fingerprint(), deletion
        changes = fine_tuned(model, start)
        editable.apply(key, partial(forget, model, changes, deletion, job.progress), job.work)
    if job.facts:
        job = replace(job, model=model, base=base)
        identity = "edit", editor.name, editor.objective, job.identity()
        editable.apply(identity, partial(editor.edit, job), job.work)


def _refuse_collapse(text: Damage) -> None:
    before, after = text.perplexity
    if not after <= COLLAPSE_FACTOR * before + COLLAPSE_MARGIN:
        raise InputError(
            f"The edit broke the model: perplexity on general text went from {before:.3g} to "
            f"{after:.3g}. Nothing was saved. Use the default method, or erase fewer facts."
        )
