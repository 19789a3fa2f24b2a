"""An audit's models, and its cohort in the framing that training used."""

from collections.abc import Mapping, Sequence

from reticent.errors import InputError
from reticent.files.records import Record, RecordFile
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.model import RemoteModel, Served
from reticent.lm.tokens import Framing
from reticent.membership.cohort import Cohort, Role, assemble
from reticent.membership.framing import find_framing
from reticent.membership.models import Models
from reticent.membership.results import OURS

PROBE_RECORDS = 12


def check_gate(cohort: Cohort, names: Sequence[str]) -> None:
    if cohort.non_members.sum() < 100 or not set(names) & set(OURS):
        raise InputError(
            "--fail-above bounds the TPR at 1% FPR of 'queries' and 'weights', so it needs one of "
            "them and at least 100 distinct non-members."
        )


def prepare(
    checkpoint: Checkpoint | Served,
    remote: RemoteModel | None,
    files: Mapping[Role, RecordFile],
    chosen: Mapping[Role, list[Record]],
    limit: int,
    seed: int,
) -> tuple[Models, Framing, Cohort]:
    """The cohort in the usual framing finds faults in the files before any weights are read."""
    if remote and remote.dialect.obstacle:
        raise InputError(
            f"{checkpoint.name} can't be audited: {remote.dialect.obstacle}. Serve the model with "
            "vLLM or llama-cpp-python, or audit its folder. `extract` works on this endpoint."
        )
    tokenizer, unscored = checkpoint.tokenizer, bool(remote and remote.dialect.hides_start)
    usual = Framing.usual(tokenizer)
    cohort = assemble(files, chosen, tokenizer, usual, limit, seed, unscored)
    probe = cohort.records[:PROBE_RECORDS]
    models = Models.of(checkpoint, remote, [entry.tokens.ids[:128] for entry in probe])
    base = models.base() if checkpoint.base else None
    framing = find_framing(models.target(), base, [entry.record for entry in probe], limit)
    if framing != usual:
        del cohort
        cohort = assemble(files, chosen, tokenizer, framing, limit, seed, unscored)
    return models, framing, cohort
