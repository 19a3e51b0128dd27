"""Protection against CSV injection: an apostrophe before each cell that a spreadsheet would evaluate as a formula."""

from __future__ import annotations

import polars as pl

# Spreadsheets skip leading spaces, and Chinese and Japanese ones accept the full-width forms.
_EQUALS, _OPERATOR = "[=＝]", r"[+\-@＋－＠]"
_FORMULA = rf"(?:[\t\r]|\s*(?:{_EQUALS}|{_OPERATOR}))"
_EXECUTABLE = rf"(?s)^\s*(?:{_EQUALS}|{_OPERATOR}.*[(|（｜])"
_NUMBER = r"^ *[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?%?$"


def guard_formulas(cells: pl.Expr) -> pl.Expr:
    """Prefix each formula with an apostrophe. A cell that looks guarded gets another, so that it round-trips."""
    needs_guard = cells.str.contains(f"^'*{_FORMULA}") & ~cells.str.contains(_NUMBER)
    return pl.when(needs_guard).then("'" + cells).otherwise(cells).name.keep()


def guard_cells(cells: pl.Series) -> pl.Series:
    """``guard_formulas`` for a series."""
    return cells.to_frame("cell").select(guard_formulas(pl.col("cell"))).to_series()


def unguard_cells(cells: pl.Series) -> pl.Series:
    """The inverse of ``guard_cells``. That never guards a number, so the apostrophe of ``'+86`` is kept."""
    unguarded = cells.str.replace(f"^'('*{_FORMULA})", "$1")
    return cells.zip_with(unguarded.str.contains(_NUMBER).fill_null(False), unguarded)


def is_executable(cells: pl.Series) -> pl.Series:
    """A mask of the cells that can call a function or a program. "+86 138" and "@me" cannot."""
    return cells.str.contains(_EXECUTABLE).fill_null(False)
