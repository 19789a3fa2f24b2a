"""Writes the reference from the code: python -m tests.manual.reference > docs/reference.md"""

import ast
import dataclasses
import inspect
import re
import sys
import textwrap

from typer.main import get_command

import reticent
from reticent import encrypted
from reticent.cli.main import app

INTRODUCTION = """\
# Reference

Every command and every public call. `python -m tests.manual.reference` writes this page from the
code. The engine's own interface is in [ckks](ckks.md).

| Exit status | Meaning |
|---|---|
| 0 | Done. |
| 1 | A fact or a record still leaks, or an audit is over `--fail-above`. |
| 2 | Bad input. From Python, `reticent.InputError`. |
| 3 | Can't tell: something is unverified, or a row got no label. |
| 4 | Any other failure, such as a full disk. The same command resumes. |

| Variable | Meaning |
|---|---|
| `RETICENT_WORK` | The private [work folder](files.md#the-work-folder). |
| `RETICENT_API_KEY` | The key of an [endpoint](endpoints.md). |
| `RETICENT_TOKEN` | A client's token for an encrypted server. |
| `RETICENT_DEBUG` | If set, a crash shows its message, which may hold private text. |
| `NUMBA_NUM_THREADS`, `OMP_NUM_THREADS` | The threads of the CKKS engine, and of torch. |"""


def commands(group, name):
    for own, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} {own}")
            continue
        context = command.make_context(own, [], resilient_parsing=True)
        usage = re.sub("[{}]", "", " ".join(command.collect_usage_pieces(context)))
        yield f"### {name} {own}\n\n`{name} {own} {usage}`\n\n{inspect.cleandoc(command.help)}"
        records = filter(None, (one.get_help_record(context) for one in command.params))
        cells = ((flag.removesuffix(" <str>").replace("|", "\\|"), text) for flag, text in records)
        rows = (f"| `{flag}` | {text} |" for flag, text in cells)
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


def signature(function, name):
    """As written in the source, so that types keep their short names."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    returns = f" -> {ast.unparse(node.returns)}" if node.name != "__init__" else ""
    text = f"{name}({ast.unparse(node.args).removeprefix('self').lstrip(', ')}){returns}"
    return textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)


def calls(module):
    for name in module.__all__:
        thing = getattr(module, name)
        shown = [signature(thing, name)] if inspect.isfunction(thing) else list(members(thing))
        yield f"### {module.__name__}.{name}"
        if (text := vars(thing).get("__doc__") or thing.__doc__) and not text.startswith(name):
            yield inspect.cleandoc(text)
        if shown:
            yield "\n".join(["```", *shown, "```"])


def members(kind):
    if dataclasses.is_dataclass(kind):
        yield f"{kind.__name__}({', '.join(field.name for field in dataclasses.fields(kind))})"
        return
    for name, member in vars(kind).items():
        if inspect.isfunction(member) and name == "__init__":
            yield signature(member, kind.__name__)
        elif inspect.isfunction(member) and not name.startswith(("_", "on_")):
            yield signature(member, f"{kind.__name__}.{name}")


def page():
    parts = [INTRODUCTION, "## Commands", *commands(get_command(app), "reticent"), "## Python"]
    return "\n\n".join([*parts, *calls(reticent), *calls(encrypted)]) + "\n"


if __name__ == "__main__":
    sys.stdout.write(page())
