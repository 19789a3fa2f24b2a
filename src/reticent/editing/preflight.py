"""What `erase` checks of the model before the long work, and its estimate of the time."""

from collections.abc import Sequence

from reticent.editing.forgetting.records import KEPT_TOKENS, TYPICAL_TOKENS, UNSEEN_TOKENS
from reticent.editing.methods import Method
from reticent.editing.request import Request
from reticent.editing.statistics import mlp_width
from reticent.errors import InputError
from reticent.extraction.preflight import attack_tokens, duration
from reticent.extraction.target import Target
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.hardware import require_memory
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage

PASSES_TO_FORGET = 8  # forward passes' worth, over each token that forgetting reads
PASSES_TO_KEEP = 4  # its keys, its anchors, and its damage before and after


def check_model(checkpoint: Checkpoint, forgetting: bool, adapter_out_of_reach: bool) -> None:
    def shape(one: Checkpoint) -> tuple[str, int, int]:
        return one.config.model_type, one.config.num_hidden_layers, one.config.hidden_size

    if checkpoint.base and shape(checkpoint.base) != shape(checkpoint):
        raise InputError(
            f"{checkpoint.base.name} has another architecture than {checkpoint.name}, so it is not "
            "its base. Name the model that was fine-tuned."
        )
    if forgetting and not checkpoint.base:
        raise InputError(
            "--records takes back what fine-tuning added, so it needs the model before "
            "fine-tuning. Name it with --base."
        )
    if adapter_out_of_reach:
        raise InputError(
            "--as-adapter needs the default method, and a plain LoRA adapter: no DoRA, and B "
            "matrices that started at zero. Without it, you get a full model."
        )


def check_memory(model: LanguageModel, request: Request, editor: Method) -> None:
    """For each layer, a few moments as wide as its MLP and a few copies of its projections."""
    width, hidden, depth = mlp_width(model), model.head.weight.shape[1], len(model.blocks)
    facts = min(editor.layers or depth, depth) * width * (2 * width + 3 * hidden)
    records = depth * width * (8 * width + 20 * hidden)
    needed = max(facts * bool(request.facts), records * bool(request.records.records))
    require_memory(4 * needed, model.device, "The edit")


def announce(
    target: Target, model: LanguageModel, request: Request, attacks: Sequence[str], editor: Method
) -> str:
    tokens = 0
    if request.facts:
        editing = editor.cost * sum(len(target.passage(fact).ids) for fact in target.facts)
        tokens += 2 * attack_tokens(target, attacks) + editing + 12 * mlp_width(model)
        tokens += PASSES_TO_KEEP * sum(len(passage.ids) for passage in target.related)
    if passages := Passage.of_records(model, request.records.records):
        others = (
            TYPICAL_TOKENS + (KEPT_TOKENS + UNSEEN_TOKENS) * bool(request.non_members.records) // 2
        )
        tokens += PASSES_TO_FORGET * (others + sum(len(passage.ids) for passage in passages))
    audit = ", and then comes an audit" if request.non_members.records else ""
    return f"Erasing and verifying will take {duration(model, tokens)}{audit}."
