"""The keyboard-driven labeling prompt of ``pilot``."""

from __future__ import annotations

import sys
from itertools import product
from typing import Literal

import typer
from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from wenlei.cli.console import escape_control_characters
from wenlei.workflows.pilot import Answer, Question

_LABEL_KEYS = tuple("1234567890abcdefghijklmnopqrstuvwxyz")
_ENTER_KEYS = ("\r", "\n")
_UNSURE_KEYS = ("?", "？")
_BACKSPACE_KEYS = ("\x7f", "\x08")
_STOP_KEYS = ("", "\x1b")  # End of input, and Escape
_NO_LABEL_KEY = " "
_PAUSE_KEY = "\t"


class LabelingPrompt:
    """Shows each question on standard error and reads the answer. With over 36 labels, shortcuts have two keys."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False)
        # Starts paused, so that the time spent reading the labels is not attributed to the first text.
        self._is_paused = sys.stdin.isatty()

    def __call__(self, question: Question) -> Answer | Literal["again", "back", "stop"]:
        shortcut_length = next(length for length in (1, 2, 3) if len(_LABEL_KEYS) ** length >= len(question.labels))
        shortcuts = map("".join, product(_LABEL_KEYS, repeat=shortcut_length))
        label_by_shortcut = dict(zip(shortcuts, question.labels, strict=False))
        selected: list[str] = []
        is_unsure, pending_keys = False, ""
        while True:
            self._render_question(question, label_by_shortcut, selected, is_unsure)
            key = _read_key()
            if key in _STOP_KEYS:
                return "stop"
            if self._is_paused or key == _PAUSE_KEY:
                self._is_paused = not self._is_paused
                return "again"
            if key in _BACKSPACE_KEYS:
                return "again" if selected or pending_keys or is_unsure else "back"
            if key == _NO_LABEL_KEY:
                return Answer([], is_unsure)
            if key in _ENTER_KEYS and selected:
                return Answer(selected, is_unsure)
            if key in _UNSURE_KEYS:
                is_unsure = not is_unsure
            if key.lower() in _LABEL_KEYS:
                pending_keys += key.lower()
            if len(pending_keys) < shortcut_length:
                continue

            label, pending_keys = label_by_shortcut.get(pending_keys), ""
            if label in selected:
                selected.remove(label)
            elif label:
                selected.append(label)
            required_count = 2 if is_unsure else 1  # An unsure answer includes a second choice.
            if not question.several and len(selected) >= required_count:
                return Answer(selected[:1], is_unsure, selected[1] if len(selected) > 1 else None)

    def _render_question(
        self, question: Question, label_by_shortcut: dict[str, str], selected: list[str], is_unsure: bool
    ) -> None:
        console = self._console
        console.clear()
        console.print(f"{question.number} of {question.total}\n", style="dim")
        text = "Read the labels, then press any key." if self._is_paused else escape_control_characters(question.text)
        console.print(text, end="\n\n")
        cells = []
        for shortcut, label in label_by_shortcut.items():
            style = "reverse" if label in selected else ""
            cells.append(Text.assemble((shortcut, "bold cyan"), " ", (escape_control_characters(label), style)))
        console.print(Columns(cells, padding=(0, 3)))
        if question.several:
            console.print("\nSelect each label, then press Enter." + (" Marked as unsure." if is_unsure else ""))
        elif is_unsure:
            console.print("\nUnsure: select your first choice, then select a second choice or press Enter.")
        console.print("\n? unsure   Space no label applies   Backspace back   Tab pause   Esc stop", style="dim")


def _read_key() -> str:
    """Return one key, or an empty string at the end of input. Ctrl-C ends input too, since all answers are saved."""
    try:
        return typer.getchar() if sys.stdin.isatty() else sys.stdin.read(1)
    except (KeyboardInterrupt, EOFError):
        return ""
