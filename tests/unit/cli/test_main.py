import os
import signal
import sys
from types import SimpleNamespace

import pytest

from wenlei.cli import COMMANDS, main
from wenlei.cli.termination import exit_on_termination_signal


@pytest.mark.parametrize("command", [[], *([name] for names in COMMANDS.values() for name in names)], ids=str)
def test_help_shows_no_value_for_flags(cli, command):
    help_text = cli(*command, "--help").stdout
    assert "--help" in help_text
    assert "<bool" not in help_text


def test_main_does_not_expand_wildcards_on_windows(tmp_path, monkeypatch):
    received_texts = []
    (tmp_path / "file.txt").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(
        "wenlei.workflows.predict.predict", lambda model, data, *_, **__: received_texts.extend(data["text"])
    )
    monkeypatch.setattr(sys, "argv", ["wenlei", "predict", "model", "--text", "*.txt", "-o", "output.csv"])
    with pytest.raises(SystemExit):
        main()
    assert received_texts == ["*.txt"]


def test_second_sigterm_does_not_interrupt_cleanup():
    is_cleaned_up = False
    with pytest.raises(SystemExit) as raised, exit_on_termination_signal():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            is_cleaned_up = True
    assert (raised.value.code, is_cleaned_up) == (143, True)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
