"""`convert`: distil, fine-tune if asked, calibrate, plan and save."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from reticent.encrypted.conversion.bounding import bounded
from reticent.encrypted.conversion.calibrating import Calibration, calibrate, centred, standardised
from reticent.encrypted.conversion.distilling import distil
from reticent.encrypted.conversion.initial import initial_model, shape_of
from reticent.encrypted.conversion.practice import Practice
from reticent.encrypted.conversion.quality import agreement, hold_out, score
from reticent.encrypted.conversion.teacher import BertSource, Teacher, load_teacher
from reticent.encrypted.conversion.tuning import fine_tune
from reticent.encrypted.converted import Converted
from reticent.encrypted.model.embedding import BLANK, Embedder, Pieces
from reticent.encrypted.model.labels import TaskKind, read_labels
from reticent.encrypted.model.running import run_twin
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.packing.plan import GIB, make_plan
from reticent.encrypted.settings import MAX_TOKENS, MIN_AGREEMENT, STEPS
from reticent.encrypted.stored import StrPath
from reticent.errors import InputError
from reticent.files.examples import Examples, read_examples
from reticent.files.outputs import check_free
from reticent.files.tables import Source
from reticent.files.work import WorkFolder
from reticent.memory import main_memory
from reticent.progress import SILENT, Progress

LEAST_TEXTS, LEAST_LABELLED = 100, 20
_INITIAL_TOKENS = 24_576
_CALIBRATION_ROWS = 6000


def convert(
    model: BertSource,
    text: Source,
    *,
    out: StrPath,
    train: Source | None = None,
    max_tokens: int = MAX_TOKENS,
    truncate: bool = False,
    columns: Sequence[str] = (),
    train_columns: Sequence[str] = (),
    label_column: str | None = None,
    task: TaskKind | None = None,
    steps: int = STEPS,
    min_agreement: float = MIN_AGREEMENT,
    memory: float | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    seed: int = 0,
    work: StrPath | None = None,
    progress: Progress = SILENT,
) -> Converted:
    """Turn a BERT into a model that runs on ciphertexts, in the new folder `out`.

    This runs in plaintext: `text` and `train` must be text that the server may see. `memory` is
    the server's, in GiB; by default this machine's.
    """
    check_free(out)
    unlabelled = read_examples(text, columns, name="text")
    labelled = None
    if train is not None:
        labelled = read_examples(
            train, train_columns or columns, labelled=True, label_column=label_column, name="train"
        )
    teacher = load_teacher(model, max_tokens, tokenizer)
    embedder, answers = teacher.embedder, teacher.task
    # In unlabelled text, a pair that lacks one text is a single text.
    rows = [
        [piece for piece in pieces if piece] or BLANK
        for pieces in _tokens(embedder, unlabelled, truncate, LEAST_TEXTS)
    ]
    if labelled:
        answers, labels = read_labels(labelled, task)
        labelled_rows = _tokens(embedder, labelled, truncate, LEAST_LABELLED)
        teacher = replace(teacher, network=teacher.network.base_model, task=None)
    budget = main_memory().total if memory is None else memory * GIB
    shape = shape_of(teacher, answers)
    progress.note(make_plan(shape, max_tokens, budget).describe())

    rows, held = ([rows[i] for i in side] for side in hold_out(rows, seed))
    distilled = _distilled(teacher, shape, rows, steps, seed, WorkFolder(work), progress)
    calibration = _calibrated(distilled, Practice(rows, embedder, seed), embedder, progress)
    quality = {"agreement": agreement(calibration.model, teacher, held)}
    if teacher.task and quality["agreement"] < min_agreement:
        raise InputError(
            f"The converted model's agreement with the original is {quality['agreement']:.2f}, "
            f"under {min_agreement}. Give more --text like the clients' own or more --steps, or "
            "accept it with a lower --min-agreement."
        )
    if teacher.task and not teacher.task.labels:
        standard, answers = standardised(calibration.model, embedder, held)
        calibration = replace(calibration, model=standard)
    if labelled and answers:
        trained, judged = hold_out(labelled_rows, seed)
        own, held = ([labelled_rows[i] for i in side] for side in (trained, judged))
        targets, practice = torch.from_numpy(labels), Practice(rows + own, embedder, seed)
        tuned = fine_tune(
            calibration.model, answers, own, targets[trained], embedder, practice, seed, progress
        )
        calibration = _calibrated(tuned, Practice(own, embedder, seed), embedder, progress)
        outputs, _ = run_twin(calibration.model, embedder, held)
        quality["accuracy" if answers.labels else "pearson"] = score(outputs, targets[judged])

    finished = centred(calibration.model, embedder, held)
    blank, _ = run_twin(finished, embedder, [BLANK])
    final = finished.mapped(lambda a: np.ascontiguousarray(a.numpy()))
    Converted.save(
        out,
        final,
        embedder,
        task=answers,
        activation_limits=calibration.activation_limits,
        feature_bound=calibration.feature_bound,
        blank_outputs=blank[0].tolist(),
        quality=quality,
        plan=make_plan(final, max_tokens, budget),
    )
    return Converted(out)


def _tokens(embedder: Embedder, examples: Examples, truncate: bool, least: int) -> list[Pieces]:
    rows = embedder.tokenize(examples, truncate)
    if (distinct := len(set(map(repr, rows)))) < least:
        raise InputError(
            f"{examples.name}: it has {distinct} distinct texts, and at least {least} are needed. "
            "Thousands give a better model."
        )
    return rows


def _distilled(
    teacher: Teacher,
    shape: Transformer,
    rows: list[Pieces],
    steps: int,
    seed: int,
    work: WorkFolder,
    progress: Progress,
) -> Transformer:
    """Cached, so that another `train` file or an interrupted run needs no new distillation."""
    embedder = teacher.embedder

    def compute() -> dict[str, Tensor]:
        practice = Practice(rows, embedder, seed)
        sample = embedder.frame(practice.draw(_INITIAL_TOKENS // max(embedder.max_tokens, 32)))
        model = initial_model(teacher, sample)
        distil(model, teacher, practice, steps, progress)
        return model.arrays()

    weights = hashlib.sha256(safetensors.torch.save(teacher.network.state_dict())).hexdigest()
    config = teacher.network.config
    design = config.num_attention_heads, config.hidden_act, embedder.max_tokens
    arrays = work.cached(("converted", weights, design, rows, steps, seed), compute)
    squarings = [layer.squarings for layer in shape.layers]
    return Transformer.of(arrays, shape.layers[0].head_width, squarings)


def _calibrated(
    model: Transformer, practice: Practice, embedder: Embedder, progress: Progress
) -> Calibration:
    progress.advance("Calibrating", 0, 1)
    return calibrate(bounded(model, embedder), embedder, practice.draw(_CALIBRATION_ROWS))
