"""Each feature as a command, as a call, and where it has one as a command with a server."""

from contextlib import nullcontext

import reticent
from benchmarks.audit.cases import DISTILGPT2
from benchmarks.everything import baselines, servers
from benchmarks.everything.baselines import Baseline
from benchmarks.everything.inputs import BERT, CASE, CONVERTING, write_jsonl
from reticent import encrypted


def flags(options):
    for name, value in options.items():
        yield f"--{name.replace('_', '-')}"
        if value is not True:
            yield ",".join(value) if isinstance(value, list) else value or "none"


class Feature:
    """`words` name the command. `given` and `options` are its arguments, and the call's."""

    ways, nothing = ("cli", "api"), nullcontext

    def __init__(self, inputs, count, folder):
        self.inputs, self.count, self.folder = inputs, count, folder
        self.given, self.options = self.prepare()

    def file(self, name, rows):
        return write_jsonl(self.folder / f"{name}.jsonl", rows)

    def arguments(self, url):
        return [*self.words, *self.given, *flags(self.options)]

    def call(self):
        module = encrypted if self.words[0] == "encrypted" else reticent
        getattr(module, self.words[-1])(*self.given, **self.options)

    def baseline(self):
        return None


class Help(Feature):
    words, sizes, ways = ("--help",), (1, 1), ("cli",)

    def prepare(self):
        return [], {}


class Served(Feature):
    ways = "cli", "api", "http"

    def server(self):
        return servers.completions(self.inputs.adapter)

    def arguments(self, url):
        if not url:
            return super().arguments(url)
        return [*self.words, url, *self.given[1:], "--base", CASE.model, *flags(self.options)]


class Score(Served):
    """The published attacks that need one pass of the model and one of its base."""

    words, sizes, gradients = ("audit",), (80, 8000), False

    def prepare(self):
        sides = {n: self.inputs.records(n, self.count // 2) for n in ("members", "non-members")}
        self.records = [row for rows in sides.values() for row in rows]
        files = {name.replace("-", "_"): self.file(name, rows) for name, rows in sides.items()}
        chosen = {"quick": True} if self.gradients else {"attacks": ["loss", "ratio", "wbc"]}
        return [self.inputs.adapter], files | chosen | {"out": self.folder / "out"}

    def baseline(self):
        return baselines.losses(self.inputs.adapter, self.records, self.gradients)


class Audit(Score):
    ways, gradients = ("cli", "api"), True


class Extract(Served):
    words, sizes = ("extract",), (3, 500)

    def model(self):
        return self.inputs.adapter

    def prepare(self):
        given = [self.model(), self.file("facts", self.inputs.facts(self.count))]
        return given, {"attacks": ["direct"], "paraphraser": None, "out": self.folder / "out"}

    def baseline(self):
        return baselines.beam_search(*self.given)


class Erase(Extract):
    """From distilgpt2: a hundred facts break a model as small as the others', and are refused."""

    words, sizes, ways = ("erase",), (3, 100), ("cli", "api")

    def model(self):
        return DISTILGPT2

    def baseline(self):
        return baselines.rome(*self.given)


class Forget(Feature):
    """Without non-members, so that no audit follows."""

    words, sizes = ("erase",), (3, 400)

    def prepare(self):
        members = self.inputs.records("members", CASE.trained)
        self.kept = members[self.count :]
        files = {"records": members[: self.count], "keep": self.kept}
        options = {name: self.file(name, rows) for name, rows in files.items()}
        return [self.inputs.adapter], options | {"paraphraser": None, "out": self.folder / "out"}

    def baseline(self):
        return baselines.retraining(self.kept)


class Convert(Feature):
    words, sizes = ("encrypted", "convert"), (200, 60_000)

    def prepare(self):
        text = self.file("text", self.inputs.reviews(self.count))
        return [BERT], CONVERTING | {"text": text, "truncate": True, "out": self.folder / "out"}


class Simulate(Feature):
    """Steps of training."""

    words, sizes = ("encrypted", "train"), (10, 1000)

    def prepare(self):
        given = [self.inputs.converted, self.file("examples", self.inputs.reviews(8000))]
        return given, {"steps": self.count, "truncate": True}

    def arguments(self, url):
        return [*super().arguments(url), "--simulate"]

    def call(self):
        encrypted.simulate_training(*self.given, **self.options)


class Predict(Feature):
    """With the upload of the keys. The first two ways start a server of their own."""

    words, sizes, ways = ("encrypted", "predict"), (1, 2000), ("cli", "api", "http")

    def prepare(self):
        self.make_keys(train=False)
        given = [self.inputs.converted, self.file("texts", self.inputs.reviews(self.count))]
        return given, {"truncate": True, "out": self.folder / "labels.csv"}

    def make_keys(self, train):
        self.keys = encrypted.keygen(self.inputs.converted, self.folder / "keys", train=train)

    def server(self):
        (self.folder / "token").write_text(encrypted.issue_token(self.folder / "state", "client"))
        return servers.ciphertexts(self.inputs.converted, self.folder / "state")

    def arguments(self, url):
        remote = {"server": url, "token_file": self.folder / "token"} if url else {}
        return [*super().arguments(url), *flags({"keys": self.keys} | remote)]

    def call(self):
        client = encrypted.Client(self.given[0], self.keys)
        getattr(client, self.words[-1])(self.given[1], **self.options)

    def baseline(self):
        return Baseline("FHE-BERT-Tiny's stated 375 s a sentence", 375 * self.count)


class Train(Predict):
    """Steps, on one batch."""

    words, sizes = ("encrypted", "train"), (1, 10)

    def prepare(self):
        self.make_keys(train=True)
        given = [self.inputs.converted, self.file("examples", self.inputs.reviews(32))]
        return given, {"adapter": "timed", "steps": self.count, "truncate": True}

    def baseline(self):
        return None


FEATURES = {
    kind.__name__.lower(): kind
    for kind in (Help, Score, Audit, Extract, Erase, Forget, Convert, Simulate, Predict, Train)
}
