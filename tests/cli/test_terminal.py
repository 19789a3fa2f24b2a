import pytest
import typer

from reticent.cli.terminal import terminal


@pytest.mark.parametrize("debug", ["", "1"])
def test_a_crash_shows_its_message_only_when_asked(capsys, monkeypatch, debug):
    monkeypatch.setenv("RETICENT_DEBUG", debug)
    secret = "555" + "-0142"
    with pytest.raises(typer.Exit) as stopped, terminal():
        raise KeyError(secret)
    shown = capsys.readouterr().err
    assert (stopped.value.exit_code, "KeyError" in shown) == (4, True)
    assert (secret in shown) == bool(debug)
