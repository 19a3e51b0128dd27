"""fastText files: one text on each line, with labels written as ``__label__name``."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl

from wenlei.io.formats.base import InputFile
from wenlei.io.streams import Block, split_lines

_PREFIX = "__label__"
_LABEL = rf"(?:^|\s){_PREFIX}\S+"
#: Punctuation between the labels and the text, as in ``__label__a,text`` and ``__label__a , text``.
_SEPARATORS = ",;|，"
#: The start of the second label in ``__label__a,__label__b``.
_JOINED_LABEL = f"[{_SEPARATORS}]{_PREFIX}"
#: Punctuation is the separator if it follows the labels in this fraction of the sampled lines.
_MIN_SEPARATOR_FRACTION = 0.9


def is_fasttext(file: InputFile) -> bool:
    if file.request.options.get("separator") or not (lines := _sample_lines(file)):
        return False
    if re.search(_LABEL, lines[0]):
        return True
    # The first line can be a title or a text without a label. A header makes the file a table.
    is_header = re.search(f"\t|[{_SEPARATORS}]\\S", lines[0]) is not None
    return not is_header and sum(line.startswith(_PREFIX) for line in lines) > len(lines) / 2


def read_fasttext(file: InputFile) -> Iterator[pl.DataFrame]:
    separator = file.detected.separator = _detect_separator(_sample_lines(file))
    return (_parse_block(block, separator) for block in file.iter_blocks())


def _sample_lines(file: InputFile) -> list[str]:
    return list(filter(None, map(str.strip, file.first_block.get_sample().decode().split("\n"))))


def _detect_separator(lines: list[str]) -> str | None:
    pattern = re.compile(rf"(?>{_PREFIX}[^\s{_SEPARATORS}]+ *)+([{_SEPARATORS}])")
    labeled_lines = [re.sub(_JOINED_LABEL, f" {_PREFIX}", line) for line in lines if _PREFIX in line]
    separators = [match[1] for line in labeled_lines if (match := pattern.match(line))]
    separator = max(_SEPARATORS, key=separators.count)
    return separator if separators.count(separator) >= _MIN_SEPARATOR_FRACTION * len(labeled_lines) else None


def _parse_block(block: Block, separator: str | None) -> pl.DataFrame:
    line = pl.col("line")
    label_pattern = rf"(?:^|\s){_PREFIX}[^\s{separator}]+(?: *[{separator}])?" if separator else _LABEL
    lines = split_lines(block).to_frame("line").filter(line.str.contains(r"\S"))
    if lines.select(line.str.contains(_JOINED_LABEL).any()).item():
        lines = lines.select(line.str.replace_all(_JOINED_LABEL, f" {_PREFIX}"))
    name = pl.element().str.strip_chars().str.strip_prefix(_PREFIX)
    text = line.str.replace_all(label_pattern, "").str.strip_chars()
    if separator:  # Such a file is often written as CSV, with quoted texts.
        name = name.str.strip_chars_end(f"{separator} ")
        text = pl.coalesce(text.str.extract('^"((?:[^"]|"")*)"$').str.replace_all('""', '"', literal=True), text)
    table = lines.select(text=text, label=line.str.extract_all(label_pattern).list.eval(name))
    label_count = pl.col("label").list.len()
    if table.select((label_count > 1).any()).item():
        return table.with_columns(pl.when(label_count > 0).then("label"))
    return table.with_columns(pl.col("label").list.first())
