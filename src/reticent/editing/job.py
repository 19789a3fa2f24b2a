"""What every editor is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from torch import Tensor, nn

from reticent import __version__
from reticent.editing.sites import Site
from reticent.editing.statistics import key_moments
from reticent.extraction.paraphrasing import behind
from reticent.files.facts import Fact, Template
from reticent.files.work import WorkFolder
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.hooks import matrix
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, Style, text_of
from reticent.progress import SILENT, Progress


@dataclass(frozen=True)
class Job:
    model: LanguageModel
    facts: Sequence[Fact]
    styles: Mapping[int, Style]  # by row, the style that brings the answer out best
    wordings: Mapping[int, Sequence[Template]]  # by row, paraphrases that no attack uses
    text: Sequence[Passage]  # general text
    work: WorkFolder
    keep: Sequence[Passage] = ()
    neighbours: Sequence[Passage] = ()  # the facts' prompts about similar subjects
    similar: Sequence[Passage] = ()  # records of the same form as the secrets
    recitals: Mapping[int, Sequence[Template]] = field(default_factory=dict)  # by row
    base: Checkpoint | None = None
    seed: int = 0
    progress: Progress = SILENT

    def rng(self, *purpose: object) -> Random:
        return Random(repr((self.seed, "edit", purpose)))

    def passage(self, fact: Fact, style: Style | None = None) -> Passage:
        return Passage.of_fact(self.model.tokenizer, fact, style or self.styles[fact.row])

    def behind(self, text: Passage, tokens: int, template: Template) -> Template:
        """The prompt after the first `tokens` of a text."""
        return behind(f"{text_of(self.model.tokenizer, text.ids[:tokens])}. ", template)

    def identity(self) -> object:
        """Everything that an edit depends on, as a key for the cache."""
        base = self.base and self.base.load().fingerprint()
        inputs = self.facts, self.styles, self.wordings, self.text, self.keep
        return __version__, self.model.fingerprint(), base, inputs, self.seed

    def general_moments(self, sites: Sequence[Site]) -> dict[Site, Tensor]:
        """C for each site: `E[k kᵀ]` over general text, cached by the weights."""

        def measure() -> dict[str, Tensor]:
            moments = key_moments(self.model, sites, self.text, self.progress)
            return {str(site): moment for site, moment in moments.items()}

        key = "key statistics", self.model.fingerprint(), list(self.text), list(sites)
        stored = self.work.cached(key, measure)
        return {s: stored[str(s)].to(matrix(s.module(self.model)).device) for s in sites}


class WeightEdit:
    """Changes a model's weights in place, and remembers what they were."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.originals: dict[nn.Parameter, Tensor] = {}

    def changing(self, module: nn.Module) -> Tensor:
        """The module's matrix, (outputs, inputs), for the caller to change."""
        weight = module.get_parameter("weight")
        if weight not in self.originals:
            self.originals[weight] = weight.data.to("cpu", copy=True)
        return matrix(module)

    def add(self, site: Site, change: Tensor) -> None:
        weight = self.changing(site.module(self.model))
        weight += change.to(weight)

    def weights(self) -> dict[str, Tensor]:
        """The changed weights as they are now, by name."""
        named = self.model.network.named_parameters()
        return {name: weight.data for name, weight in named if weight in self.originals}

    def undo(self) -> None:
        for weight, original in self.originals.items():
            weight.data.copy_(original)
