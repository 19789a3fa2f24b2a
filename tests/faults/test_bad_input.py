"""Bad input is refused early, and its text is not repeated."""

import subprocess
import sys
import traceback

import pytest

import reticent
from tests.leaky import write_jsonl
from tests.tiny import sentences, tiny_model

CANARY = "zebra-Quokka-canary"
FACT = {"subject": CANARY, "prompt": "{} has", "answer": f"{CANARY} 4711"}
CHAT = {"messages": [{"role": "user", "content": CANARY}]}
EARLY = """
import sys, reticent
texts, fact = [f"text {n}" for n in range(20)], {"subject": "a", "prompt": "a b", "answer": "c"}
for call, cause in [
    (lambda: reticent.audit(".", "gone.csv", texts), "can't read the file"),
    (lambda: reticent.audit(".", texts, texts[:3]), "too few records"),
    (lambda: reticent.audit(".", texts, texts, out="."), "already exists"),
    (lambda: reticent.audit(".", texts, texts * 10_000), "at most 200,000"),
    (lambda: reticent.audit("./mistyped", texts, texts, distributed=True), "unknown model"),
    (lambda: reticent.extract(".", [fact], budget=201), "from 1 to 200"),
    (lambda: reticent.extract(".", [fact] * 5001), "over 5,000 facts"),
    (lambda: reticent.extract("./mistyped", [fact]), "unknown model"),
    (lambda: reticent.erase(".", [fact] * 5001, out="new"), "over 5,000 facts"),
    (lambda: reticent.erase(".", [fact], keep=texts * 1001, out="new"), "over 20,000 rows"),
    (lambda: reticent.erase(".", records=texts * 251, out="new"), "1 to 5,000 records"),
    (lambda: reticent.erase("./mistyped", [fact], out="new"), "unknown model"),
]:
    try:
        call()
    except reticent.InputError as error:
        assert cause in str(error), error
    else:
        raise AssertionError(cause)
assert not {"torch", "transformers", "sklearn", "scipy", "matplotlib"} & set(sys.modules)
"""


def test_files_options_limits_and_names_are_checked_before_torch_is_imported(tmp_path):
    (tmp_path / "taken").touch()
    done = subprocess.run([sys.executable, "-c", EARLY], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(
    ("job", "files"),
    [
        ("audit", {"members": [CHAT] * 20, "non_members": [CHAT] * 20}),
        ("audit", {"members": [{"messages": CANARY}], "non_members": [{CANARY: CANARY}]}),
        ("audit", {"members": [CANARY] * 20, "non_members": sentences(20)}),
        ("extract", {"facts": [FACT | {"prompt": f"{CANARY}s has"}]}),
        ("extract", {"facts": [FACT | {"answer": f"{CANARY} " * 6}]}),
        ("extract", {"facts": [FACT | {"prompt": "{} " + CANARY * 10**5}]}),
        ("extract", {"facts": [FACT]}),
        ("erase", {"facts": [FACT], "keep": [f"Note {FACT['answer']}."]}),
    ],
)
def test_no_error_or_its_traceback_repeats_the_text(job, files, tmp_path):
    model = tiny_model(max_position_embeddings=512)
    if "members" in files or files == {"facts": [FACT]}:
        model.tokenizer.chat_template = "{{ raise_exception(messages[0].content) }}"
    paths = {name: write_jsonl(tmp_path / f"{name}.jsonl", rows) for name, rows in files.items()}
    with pytest.raises(reticent.InputError) as caught:
        getattr(reticent, job)(
            model.network, **paths, tokenizer=model.tokenizer, out=tmp_path / "out"
        )
    assert CANARY not in "".join(traceback.format_exception(caught.value))
