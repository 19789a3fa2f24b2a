"""The client's folder, of mode 0700.

keys.json       the model that the keys are for
secret.key      never leaves this folder
evaluation.keys what the server gets
training/       another two such files, with which the server can bootstrap
journal/        batches of predictions that are not yet complete
adapters/       the name, labels and loss curve of each training run
"""

import secrets
from functools import cached_property
from pathlib import Path

from reticent.ckks.secret import SecretKey
from reticent.encrypted.client.connection import Connection
from reticent.encrypted.converted import Converted
from reticent.encrypted.packing.plan import key_bytes
from reticent.encrypted.stored import Stored, StrPath, require_disk
from reticent.encrypted.training.packed.machine import training_keys
from reticent.encrypted.training.quotes import training_parameters
from reticent.errors import InputError
from reticent.files.outputs import check_free, new_folder
from reticent.progress import SILENT, Progress

_RECORD, _SECRET, _EVALUATION, _TRAINING = "keys.json", "secret.key", "evaluation.keys", "training"


class _Record(Stored):
    model: str
    hash_key: str  # for the journal's names


class Keys:
    def __init__(self, folder: StrPath, converted: Converted) -> None:
        self.folder, self._model = Path(folder), converted.fingerprint
        if not all((self.folder / name).is_file() for name in (_RECORD, _SECRET, _EVALUATION)):
            raise InputError(f"{folder} has no keys. Make them with `reticent encrypted keygen`.")
        record = _Record.read(self.folder / _RECORD)
        if record.model != converted.fingerprint:
            raise InputError(
                f"The keys in {folder} were made for another model than {converted.folder}. "
                "Make new ones with `reticent encrypted keygen`."
            )
        self.secret = SecretKey.load(self.folder / _SECRET, converted.manifest.plan.parameters)
        self.id, self.hash_key = self.secret.key_id.hex(), record.hash_key.encode()
        self.evaluation = self.folder / _EVALUATION

    @cached_property
    def training(self) -> SecretKey:
        if not all((self.folder / _TRAINING / name).is_file() for name in (_SECRET, _EVALUATION)):
            raise InputError(
                f"The keys in {self.folder} can't bootstrap, which adapters need. Make new ones "
                "with `reticent encrypted keygen --train`."
            )
        return SecretKey.load(self.folder / _TRAINING / _SECRET, training_parameters())

    def send(self, connection: Connection, progress: Progress, *, training: bool) -> None:
        """Unless the server has them."""
        secret = self.training if training else self.secret
        folder = self.folder / _TRAINING if training else self.folder
        if not connection.has(path := f"/keys/{secret.key_id.hex()}"):
            with (folder / _EVALUATION).open("rb") as file:
                connection.upload(
                    path, file, "Uploading the keys", progress, model=self._model, training=training
                )


def keygen(
    converted: StrPath, out: StrPath, *, train: bool = False, progress: Progress = SILENT
) -> Path:
    """Make a secret key, and the evaluation keys that this model needs, in a new folder.

    `train` adds the keys for training adapters and predicting with them.
    """
    model, folder = Converted(converted), check_free(out)
    plan = model.manifest.plan
    progress.note(plan.describe())
    wanted = {"": plan.needs}
    if train:
        wanted[_TRAINING] = training_keys(training_parameters())
        progress.note(
            f"The keys for training take {key_bytes(wanted[_TRAINING]) / 1e6:,.0f} MB more."
        )
    with new_folder(folder) as draft:
        draft.chmod(0o700)
        require_disk(sum(map(key_bytes, wanted.values())), draft, "Making the keys")
        for name, needs in wanted.items():
            (draft / name).mkdir(exist_ok=True)
            secret = SecretKey(needs.parameters)
            secret.save(draft / name / _SECRET)
            with (draft / name / _EVALUATION).open("wb") as file:
                secret.write_evaluation_keys(file, needs, progress)
        _Record(model=model.fingerprint, hash_key=secrets.token_hex(32)).write(draft / _RECORD)
    return folder
