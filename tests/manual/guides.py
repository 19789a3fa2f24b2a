"""Runs a guide's commands and programs as they are written, in the current folder."""

import re
import shlex
import subprocess
from pathlib import Path

from typer.testing import CliRunner

from reticent.cli.main import app

ROOT = Path(__file__).parents[2]


def follow(guide):
    text = (ROOT / "docs/guides" / guide).read_text("utf-8")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    assert len(blocks) == text.count("```") // 2
    for language, block in blocks:
        if language == "python":
            exec(block, {})
        else:
            for line in block.replace("\\\n", "").splitlines():
                _run(line)


def _run(line):
    program, *arguments = shlex.split(line, comments=True)
    if program != "reticent":
        subprocess.run(line, shell=True, check=True)
        return
    result = CliRunner().invoke(app, arguments)
    status = re.search(r"# exits with (\d)", line)
    assert result.exit_code == (int(status[1]) if status else 0), f"{line}\n{result.output}"
