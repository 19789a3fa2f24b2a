"""The folder that `convert` writes. A client needs all of it but the weights."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.numpy
from tokenizers import Tokenizer

from reticent.encrypted.model.embedding import Embedder
from reticent.encrypted.model.ranges import Range, ranges_of
from reticent.encrypted.model.task import Task
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.packing.plan import Plan
from reticent.encrypted.stored import Stored, StrPath
from reticent.errors import InputError
from reticent.files.outputs import new_folder

MANIFEST = "model.json"
TOKENIZER = "tokenizer.json"
EMBEDDINGS = "embeddings.safetensors"
WEIGHTS = "weights.safetensors"
PUBLIC_FILES = (MANIFEST, TOKENIZER, EMBEDDINGS)


class Manifest(Stored):
    task: Task | None
    head_width: int
    squarings: list[int]
    activation_limits: list[float]
    feature_bound: float
    blank_outputs: list[float]  # for the empty text, which fills the spare rows of a batch
    quality: dict[str, float]  # on held-out rows
    plan: Plan
    files: dict[str, str]  # the SHA-256 of each

    @property
    def ranges(self) -> list[Range]:
        return ranges_of(self.squarings, self.activation_limits)


class Converted:
    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise InputError(
                f"{folder} is not a converted model: it has no {MANIFEST}. Make one with "
                "`reticent encrypted convert`, or get a server's with `reticent encrypted fetch`."
            )
        self.manifest = Manifest.read(self.folder / MANIFEST)
        self.fingerprint = _digest((self.folder / MANIFEST).read_bytes())

    @classmethod
    def save(cls, out: StrPath, model: Transformer, embedder: Embedder, **fields: Any) -> None:
        """`model` holds numpy arrays, and `fields` are the rest of the manifest."""
        contents = {
            TOKENIZER: embedder.tokenizer.to_str().encode(),
            EMBEDDINGS: safetensors.numpy.save(dict(embedder.tables)),
            WEIGHTS: safetensors.numpy.save(model.arrays()),
        }
        manifest = Manifest(
            head_width=model.layers[0].head_width,
            squarings=[layer.squarings for layer in model.layers],
            files={name: _digest(content) for name, content in contents.items()},
            **fields,
        )
        contents[MANIFEST] = manifest.model_dump_json().encode()
        with new_folder(out) as draft:
            for name, content in contents.items():
                (draft / name).write_bytes(content)

    @property
    def task(self) -> Task:
        if self.manifest.task is None:
            raise InputError(
                f"{self.folder} has no head, so it can't predict. Convert a fine-tuned "
                "classifier, pass labelled texts to `convert --train`, or name an --adapter."
            )
        return self.manifest.task

    @cached_property
    def embedder(self) -> Embedder:
        tokenizer = Tokenizer.from_buffer(self.read(TOKENIZER))
        return Embedder(tokenizer, safetensors.numpy.load(self.read(EMBEDDINGS)))

    @property
    def has_weights(self) -> bool:
        return (self.folder / WEIGHTS).exists()

    @cached_property
    def model(self) -> Transformer:
        if not self.has_weights:
            raise InputError(
                f"{self.folder} holds only the client's part of the model, so it can't be served "
                "or simulated. Name the server that has the weights with --server."
            )
        arrays = safetensors.numpy.load(self.read(WEIGHTS))
        return Transformer.of(arrays, self.manifest.head_width, self.manifest.squarings)

    def read(self, name: str) -> bytes:
        path = self.folder / name
        content = path.read_bytes() if path.is_file() else b""
        if _digest(content) != self.manifest.files.get(name):
            raise InputError(f"{path} is missing, damaged or another model's. Copy it again.")
        return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
