import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from reticent.errors import InputError
from reticent.files.outputs import check_free, new_file, new_folder


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    with new_folder(tmp_path / "a/out") as draft:
        (draft / "file").write_text("x")
        assert not (tmp_path / "a/out").exists()
    assert [path.name for path in (tmp_path / "a").rglob("*")] == ["out", "file"]


def test_an_interruption_leaves_nothing(tmp_path):
    def interrupted():
        with new_folder(tmp_path / "out") as draft:
            (draft / "file").write_text("x")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not list(tmp_path.iterdir())


def test_another_runs_output_is_never_replaced(tmp_path):
    def race():
        with new_folder(tmp_path / "out"), new_folder(tmp_path / "out") as draft:
            (draft / "file").write_text("first")

    with pytest.raises(OSError, match="not empty"):
        race()
    with pytest.raises(InputError, match="already exists"):
        check_free(tmp_path / "out")
    with pytest.raises(InputError, match="not a folder"):
        check_free(tmp_path / "out/file/below")
    assert (tmp_path / "out/file").read_text() == "first"


def test_the_draft_of_a_killed_run_is_removed_by_the_next(tmp_path):
    killed = """
import os, sys
from reticent.files.outputs import new_folder
with new_folder(sys.argv[1]) as draft:
    (draft / "secret").touch()
    os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", killed, tmp_path / "[out]"], check=False)
    assert len(list(tmp_path.rglob("secret"))) == 1
    with new_folder(tmp_path / "[out]"):
        pass
    assert [path.name for path in tmp_path.rglob("*")] == ["[out]"]


def test_a_file_is_private_and_replaces_nothing(tmp_path):
    new_file(tmp_path / "file", b"first")
    with pytest.raises(FileExistsError):
        new_file(tmp_path / "file", b"second")
    (file,) = tmp_path.iterdir()
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"first", 0o600)


def test_threads_that_share_the_drafts_lose_no_file(tmp_path):
    def write(number):
        new_file(tmp_path / f"{number}.txt", b"%d" % number, tmp_path / "drafts")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(200)))
    assert [(tmp_path / f"{n}.txt").read_text() for n in range(200)] == list(map(str, range(200)))
    assert len(list((tmp_path / "drafts").iterdir())) < 5
