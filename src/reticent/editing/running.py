"""The course of `erase`: attack, edit, save, and attack what was saved."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from reticent import __version__
from reticent.editing import preflight
from reticent.editing.auditing import audit_saved
from reticent.editing.collapse import refuse_collapse
from reticent.editing.editable import Editable, is_plain_lora
from reticent.editing.forgetting.records import Deletion, forget
from reticent.editing.inputs import EraseSettings, Inputs
from reticent.editing.job import Job
from reticent.editing.methods import DEFAULT_METHOD, Method, choose_method
from reticent.editing.outcome import Erasure, facts_compared, records_judged
from reticent.editing.preparing import with_bystanders
from reticent.editing.request import make_request
from reticent.extraction.attacks import choose_attacks
from reticent.extraction.damage import Damage, score_sets
from reticent.extraction.findings import Findings, run_attacks
from reticent.extraction.paraphrasing import open_paraphraser, reword
from reticent.extraction.target import Target, best_styles
from reticent.files.outputs import new_folder
from reticent.files.work import WorkFolder
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.model import LanguageModel
from reticent.progress import Progress
from reticent.report.facts import write_erase_report
from reticent.report.writing import provenance

FORMAT, FORMAT_VERSION = "reticent-erase", 1
DAMAGE_TOKENS = 3000  # of each set of records


def run_erasure(
    checkpoint: Checkpoint, inputs: Inputs, settings: EraseSettings, progress: Progress
) -> Erasure:
    editor = choose_method(settings.method, settings.objective)
    names, work, seed = choose_attacks(settings.attacks), WorkFolder(settings.work), settings.seed
    in_adapter = is_plain_lora(checkpoint) and editor.name == DEFAULT_METHOD
    forgetting = bool(inputs.records.records)
    preflight.check_model(checkpoint, forgetting, settings.as_adapter and not in_adapter)
    request = make_request(inputs, checkpoint, work)
    rewriter = open_paraphraser(settings.paraphraser if request.facts else None)

    loaded = checkpoint.load()
    given = {"model": loaded.fingerprint(), "facts": request.facts, "keep": request.keep}
    given |= {"text": inputs.text.records, "records": request.records.records}
    hashes = {role: work.digest(content) for role, content in given.items()}
    deletion = None
    if checkpoint.base and forgetting:
        deletion = Deletion.of(request, loaded, checkpoint.base.load(), seed)
        request = request.with_recited(checkpoint, loaded, deletion.framing)
    preflight.check_memory(loaded, request, editor)
    wordings = reword(request.facts, rewriter, work, seed, progress)
    styles = best_styles(loaded, request.facts)
    related = request.keep.passages(loaded) if request.facts else []
    target = Target(loaded, wordings.facts, styles, settings.budget, seed, related)
    progress.note(preflight.announce(target, loaded, request, names, editor))
    job = Job(loaded, wordings.facts, styles, wordings.training, [], work, related, seed=seed)
    job, measured = with_bystanders(replace(job, progress=progress), inputs.text.records)
    if deletion:
        sets = {"forgotten": deletion.forgotten, "non_members": deletion.unseen}
        for name, some in (sets if related else {"keep": deletion.kept} | sets).items():
            measured[name] = deletion.sample(loaded, some, DAMAGE_TOKENS)

    def attack(attacked: LanguageModel, stage: str) -> Findings | None:
        aimed = replace(target, model=attacked)
        return run_attacks(aimed, names, work, progress, stage) if request.facts else None

    before, scores = attack(loaded, "Attacking the model as it was"), score_sets(loaded, measured)
    if in_adapter:
        loaded.network.to("meta")
    editable = Editable.adapter(checkpoint) if in_adapter else Editable(checkpoint, loaded)
    _edit(editable, job, editor, deletion, hashes["model"])

    with new_folder(settings.out) as draft:
        written = editable.save(draft / "model", settings.as_adapter)
        saved = written.load()
        damage = {
            name: Damage.between(scores[name], now)
            for name, now in score_sets(saved, measured).items()
        }
        refuse_collapse(*damage["text"].perplexity, in_adapter)
        after, audited = attack(saved, "Attacking the saved model"), None
        saved.network.to("meta")
        if request.non_members.records:
            audited = audit_saved(
                written,
                str(Path(settings.out) / "model"),
                request,
                draft / "audit",
                quick=settings.quick,
                include_text=settings.include_text,
                seed=seed,
                work=settings.work,
                progress=progress,
            )
        report = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "method": editor.name,
            "objective": editor.objective,
            "budget": settings.budget,
            **facts_compared(request, before, after, settings.include_text),
            **records_judged(request, audited, settings.include_text),
            "damage": {name: vars(measure) for name, measure in damage.items()},
            "provenance": provenance(seed, hashes),
        }
        write_erase_report(draft, report)
    return Erasure.of(report)


def _edit(
    editable: Editable, job: Job, editor: Method, deletion: Deletion | None, merged: str
) -> None:
    """Records first, since taking their steps back needs the weights as training left them.

    `merged` is a hash of the whole model, which unlike an adapter's weights shows its scale.
    """
    model, base = editable.model, None if editable.adapted else editable.checkpoint.base
    if deletion:
        start = base.load() if base else None
        key = "forgetting", __version__, merged, start and start.fingerprint(), deletion
        editable.apply(key, partial(forget, editable, deletion, job.progress), job.work)
    if job.facts:
        job = replace(job, model=model, base=base)
        identity = "edit", editor.name, editor.objective, merged, job.identity()
        editable.apply(identity, partial(editor.edit, job), job.work)
