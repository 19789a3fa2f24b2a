"""`fetch`: a client's copy of a server's model."""

from reticent.encrypted.client.connection import Connection
from reticent.encrypted.converted import EMBEDDINGS, PUBLIC_FILES, TOKENIZER, Converted
from reticent.encrypted.stored import StrPath
from reticent.files.outputs import new_folder

_MOST_BYTES = 2 << 30  # in one file


def fetch(server: str, out: StrPath, *, token: str | None = None) -> Converted:
    """Get what a client needs of a server's model: the tokenizer, embeddings and plan."""
    with Connection(server, token) as connection, new_folder(out) as draft:
        for name in PUBLIC_FILES:
            with (draft / name).open("wb") as file:
                connection.download(f"/model/{name}", file, _MOST_BYTES)
        for name in (TOKENIZER, EMBEDDINGS):
            Converted(draft).read(name)
    return Converted(out)
