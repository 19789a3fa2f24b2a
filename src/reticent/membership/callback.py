"""An audit at each evaluation of a `transformers.Trainer`."""

import copy
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from peft import PeftModel
from transformers import (
    PreTrainedTokenizerBase,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from reticent.errors import InputError
from reticent.files.outputs import check_free
from reticent.files.tables import Source
from reticent.lm.loading import ModelSource, open_checkpoint
from reticent.membership.attacks import choose_attacks
from reticent.membership.audit import audit
from reticent.membership.inputs import read_inputs
from reticent.membership.results import OURS, AuditResult
from reticent.report.training import write_training_report

FORMAT, FORMAT_VERSION = "reticent-training", 1


class AuditCallback(TrainerCallback):
    """Audits a copy of the model at each evaluation, and plots leakage against validation loss.

    `history` has a point for each; `out` gets it as `report.json` and `report.html`. The other
    arguments are those of `reticent.audit`. Training goes exactly as it would without.
    """

    def __init__(
        self,
        members: Source,
        non_members: Source,
        *,
        out: str | os.PathLike[str],
        base: ModelSource | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        columns: Sequence[str] = (),
        quick: bool = True,
        sample: int | None = 400,
        max_tokens: int = 1024,
        seed: int = 0,
        work: str | os.PathLike[str] | None = None,
    ) -> None:
        self.files = _lasting(members), _lasting(non_members)
        # Bad files fail now, and not an hour into training.
        read_inputs({"member": self.files[0], "non-member": self.files[1]}, columns, sample, seed)
        self.out, self.base, self.tokenizer = Path(out), base, tokenizer
        self.options: dict[str, Any] = {
            "columns": columns,
            "quick": quick,
            "sample": sample,
            "max_tokens": max_tokens,
            "seed": seed,
            "work": work,
        }
        self.history: list[dict[str, Any]] = []
        self._ready = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        self._prepare(args, state, given)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        self._prepare(args, state, given)
        result = audit(
            given["model"],
            *self.files,
            base=self.base,
            tokenizer=self.tokenizer,
            attacks=self._attacks,
            distributed=args.world_size > 1,
            **self.options,
        )
        point = _point(result, state, given["metrics"])
        for name, figures in point["attacks"].items():
            for figure, estimate in figures.items():
                given["metrics"][f"eval_{name}_{figure}"] = estimate["value"]
        # A step comes again for each further evaluation set, and once the best model is loaded.
        if not self.history or self.history[-1]["step"] != state.global_step:
            self.history.append(point)
            if state.is_world_process_zero:
                report = {"format": FORMAT, "version": FORMAT_VERSION, "fpr": result.verdict.fpr}
                report |= {"history": self.history, "provenance": result.provenance}
                write_training_report(self.out, report)

    def _prepare(self, args: TrainingArguments, state: TrainerState, given: dict[str, Any]) -> None:
        if self._ready:
            return
        if args.fsdp or args.deepspeed:
            raise InputError(
                "The audit copies the whole model, which FSDP and DeepSpeed spread over the ranks. "
                "Audit the saved checkpoints instead."
            )
        model = given["model"]
        if self.tokenizer is None and isinstance(
            given["processing_class"], PreTrainedTokenizerBase
        ):
            self.tokenizer = given["processing_class"]
        if self.base is None and not isinstance(model, PeftModel):
            if state.global_step:
                raise InputError(
                    "Training has already moved the weights. Give the callback `base`."
                )
            self.base = copy.deepcopy(model)
        checkpoint = open_checkpoint(model, self.base, self.tokenizer)
        possible, _ = choose_attacks((), checkpoint, quick=self.options["quick"])
        self._attacks = [name for name in possible if name in (*OURS, "loss")]
        if state.is_world_process_zero:
            self.history = _earlier(self.out, state.global_step)
        self._ready = True


def _lasting(source: Source) -> Source:
    """An iterator could be read only once."""
    return list(source) if isinstance(source, Iterable) and iter(source) is source else source


def _earlier(out: Path, step: int) -> list[dict[str, Any]]:
    """A run that resumes from a checkpoint goes on with its report; others need a new folder."""
    if step and (out / "report.json").is_file():
        report = json.loads((out / "report.json").read_bytes())
        if (report.get("format"), report.get("version")) == (FORMAT, FORMAT_VERSION):
            return [point for point in report["history"] if point["step"] <= step]
    check_free(out)
    return []


def _point(result: AuditResult, state: TrainerState, metrics: dict[str, float]) -> dict[str, Any]:
    """Where the trainer reports no loss, the non-members' stands in."""
    held_out = (row for row in result.scores if row.set == "non-member" and row.counted)
    losses = (value for name, value in metrics.items() if name.endswith("_loss"))
    fpr = result.verdict.fpr
    return {
        "step": state.global_step,
        "validation_loss": next(losses, None) or -fmean(row.scores["loss"] for row in held_out),
        "finding": result.verdict.finding,
        "attacks": {
            name: {"auc": asdict(attack.auc), "tpr": asdict(attack.at(fpr).tpr)}
            for name, attack in result.attacks.items()
            if name in OURS
        },
        "recited_rows": len({span.row for span in result.recital.spans}),
    }
