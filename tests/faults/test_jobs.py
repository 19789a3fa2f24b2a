"""`audit`, `erase` and `extract`: killed, out of disk, and searched for private text."""

import base64
import json
import re
import signal

import numpy as np
import pytest

from tests.faults.processes import run
from tests.knowing import ERASED, KEPT, UNTRAINED, WORD_FACTS, knowing_model, untrained
from tests.leaky import write_jsonl
from tests.tiny import save

CANARY = "zebra-Quokka-canary"
FACTS = ERASED[:2]
UNSEEN = [row | {"prompt": p} for row in UNTRAINED for p in ("bam {} dol", "tuk {} rem", "{} is")]
KILLS = {
    "audit": [("Scoring the records under the base", 0), ("Training the fine", 3), "report"],
    "erase": [("Attacking the model", 1), ("Editing", 2), ("Attacking the saved", 1), "report"],
    "extract": [("Attacking", 4), "report"],
}


def records(rows):
    return [f"{row['prompt'].format(row['subject'])} {row['answer']}" for row in rows]


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    model, base = save(knowing_model(), folder / "model"), save(untrained(), folder / "base")
    files = {
        "facts": [
            row | {"paraphrases": [f"{CANARY} {{}}"], "neighbours": [CANARY]} for row in FACTS
        ],
        "members": [*records(FACTS + KEPT + WORD_FACTS), f"Write to {CANARY}@example.com."],
        "others": [*records(UNSEEN), f"So says {CANARY}."],
        "keep": [*records(KEPT + WORD_FACTS[1:]), f"{CANARY} stays."],
        "forget": records(WORD_FACTS[:1]),
    }
    facts, members, others, keep, forget = (
        write_jsonl(folder / f"{name}.jsonl", rows) for name, rows in files.items()
    )
    shared = ["--base", base, "--work", "work", "--out", "out"]
    attacking = [model, facts, "--paraphraser", "none", "--budget", 5, *shared]
    forgetting = ["--records", forget, "--keep", keep, "--non-members", others, "--quick"]
    return {
        "audit": ["audit", model, "--members", members, "--non-members", others, *shared],
        "erase": ["erase", *attacking, "--attacks", "direct,too-likely", *forgetting],
        "extract": ["extract", *attacking],
    }


@pytest.fixture(scope="module", params=KILLS)
def undisturbed(request, commands, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    done = run(folder, commands[request.param])
    assert "Report: out/report.html" in done.output, done.output
    return commands[request.param], folder, done


def results(folder):
    """All the output but the pages, the time and the keyed hashes."""
    found = {}
    for path in (folder / "out").rglob("*.*"):
        content = None if path.suffix == ".html" else path.read_bytes()
        if path.name == "report.json":
            content = json.loads(content) | {"provenance": None}
        found[path.relative_to(folder)] = content
    return found


def leftovers(folder):
    return sorted(path.name for path in folder.iterdir()) + list(folder.glob("work/drafts/*"))


def test_a_killed_run_resumes_to_the_same_result_and_redoes_nothing(undisturbed, tmp_path):
    command, folder, expected = undisturbed
    computed = []
    for moment in KILLS[command[0]]:
        killed = run(tmp_path, command, kill_at=moment)
        assert killed.status == -signal.SIGKILL, killed.output
        assert not (tmp_path / "out").exists()
        computed += killed.computed
    last = run(tmp_path, command)
    assert (last.status, results(tmp_path)) == (expected.status, results(folder))
    assert len(computed + last.computed) == len(expected.computed) > 5
    assert leftovers(tmp_path) == ["out", "work"]


def test_a_full_disk_is_an_error_that_loses_nothing(undisturbed, tmp_path):
    command, folder, expected = undisturbed

    def fails(limit):
        full = run(tmp_path, command, file_limit=limit)
        assert (full.status, leftovers(tmp_path)) == (4, ["work"]), full.output
        assert "File too large" in full.output
        assert "Traceback" not in full.output
        return full

    assert len(fails(64).computed) == 1  # in the work folder
    assert [path.name for path in (tmp_path / "work").iterdir() if path.is_file()] == ["key"]
    (tmp_path / "work/key").unlink()
    for path in (folder / "work").iterdir():
        if path.is_file():
            (tmp_path / "work" / path.name).hardlink_to(path)
    assert not fails(20_000).computed  # in the output; for `erase`, in its weights
    last = run(tmp_path, command)
    assert (last.status, last.computed) == (expected.status, [])
    assert results(tmp_path) == results(folder)


def contents(folder):
    """Every file's name and bytes, with the pages' pictures decoded."""
    found = []
    for path in folder.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        pictures = re.findall(rb'base64,([^"]*)"', content) if path.suffix == ".html" else []
        found += [path.name.encode(), content, *map(base64.b64decode, pictures)]
    return b"\n".join(found)


def has_text(content):
    words = [CANARY, *(row["subject"] for row in FACTS + KEPT + WORD_FACTS + UNSEEN)]
    numbers = "|".join(row["answer"] for row in FACTS + KEPT + UNSEEN)
    found = re.search(rf"(?<![\w.])({numbers})\b".encode(), content)
    return bool(found) or any(word.encode() in content for word in words)


def has_tokens(content):
    tokenizer = untrained().tokenizer
    secrets = [f" {CANARY}", *(f" {row['answer']}" for row in FACTS + KEPT)]
    for ids in tokenizer(secrets + records(WORD_FACTS))["input_ids"]:
        if re.search(r"\W+".join(map(str, ids)).encode(), content):
            return True
        if any(np.array(ids, kind).tobytes() in content for kind in ("u2", "i4", "i8")):
            return True
    return False


def test_private_text_is_in_no_output_and_its_tokens_only_in_the_work_folder(undisturbed):
    command, folder, done = undisturbed
    public, private = contents(folder / "out") + done.output.encode(), contents(folder / "work")
    assert not has_text(public + private)
    assert not has_tokens(public)
    assert "Warning" not in done.output
    if command[0] == "erase":  # the searches can succeed: the model's samples recite secrets
        assert has_tokens(private)
        assert has_text(command[2].read_bytes())
