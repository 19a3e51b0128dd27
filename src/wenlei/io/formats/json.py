"""JSON Lines, JSON documents and SQuAD."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.detection.column_names import is_text_name
from wenlei.io.formats.base import InputFile
from wenlei.io.formats.dataframes import build_table_from_rows, convert_to_table
from wenlei.io.formats.json_layouts import select_rows
from wenlei.io.formats.json_lines import has_rounded_floats, parse_uniform_lines
from wenlei.io.json_values import JSON_DECODER
from wenlei.io.originals import RECORD_COLUMN
from wenlei.io.read_options import ReadRequest
from wenlei.io.streams import Block, split_lines

MAX_NESTING_DEPTH = 100

_SUFFIXES = (".json", ".jsonl", ".ndjson")
# JSON after a comment or a Markdown fence is refused as JSON, because it would otherwise be read as CSV.
_COMMENTS = rb"\s*+(?>(?:#|//|```).*\s++)*+"
_POSSIBLE_START = re.compile(_COMMENTS + rb'[\[{"]')
_CERTAIN_START = re.compile(_COMMENTS + rb'(?:(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"[^\n]*"\s*[,\]]\s*["\n])')
#: Setting this bit maps "[" to "{" and "]" to "}".
_BRACKET_TO_BRACE_BIT = 0x20
_VALUE_SEPARATOR = re.compile(r"\s*,?\s*")


def is_json(file: InputFile) -> bool:
    """A headline can start with a bracket too, so a file with another suffix needs more evidence."""
    pattern = _POSSIBLE_START if file.suffix in _SUFFIXES else _CERTAIN_START
    return not file.request.options.get("separator") and pattern.match(file.first_block.data) is not None


def read_json(file: InputFile) -> Iterator[pl.DataFrame]:
    source = file.request.source
    if _is_json_lines(file.first_block, file.suffix):
        file.detected.name = "JSON Lines"
        yield from (_parse_lines(block, file.request) for block in file.iter_blocks())
        return
    data = b"".join(block.data for block in file.iter_blocks())
    _check_depth(data, 1, source)
    values = _decode_values(data.decode(), 1, source)
    yield build_table_from_rows(values, source) if len(values) > 1 else _convert_document(values[0], file.request)


def _is_json_lines(first_block: Block, suffix: str) -> bool:
    line, _, remainder = first_block.data.lstrip().partition(b"\n")
    if not remainder.strip():  # A whole document, or all that a pipe has sent so far.
        return suffix != ".json" and line[:1] == b"{" and line.rstrip()[-1:] == b"}" and b'"paragraphs"' not in line
    try:
        json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _parse_lines(block: Block, request: ReadRequest) -> pl.DataFrame:
    source = request.source
    _check_line_depths(block, source)
    table = parse_uniform_lines(block.data)
    if table is not None and not request.keep_originals:
        return table
    lines = split_lines(block).str.strip_chars()
    records = lines.filter(lines.str.len_bytes() > 0)
    if table is not None and len(table) == len(records) and not has_rounded_floats(table, records):
        return table.with_columns(records.alias(RECORD_COLUMN))
    # Python reads what Polars cannot (NaN, strings as rows, mixed types), and reports the line of an error.
    try:
        rows = JSON_DECODER.decode(f"[{records.str.join(',').item()}]")
    except (ValueError, RecursionError):
        rows = []
    if len(rows) == len(records):
        return build_table_from_rows(rows, source, records)
    numbered_lines = enumerate(block.data.decode().split("\n"), block.first_line_number)
    rows = [row for line_number, line in numbered_lines for row in _decode_values(line, line_number, source)]
    return build_table_from_rows(rows, source)


def _check_line_depths(block: Block, source: str) -> None:
    """Check the nesting depth of each line that has enough opening brackets to exceed the limit."""
    codes = np.frombuffer(block.data, np.uint8)
    line_offsets = np.append(0, np.flatnonzero(codes == ord("\n")) + 1)
    if np.diff(line_offsets).max(initial=0) <= 2 * MAX_NESTING_DEPTH:
        return
    bracket_offsets = np.flatnonzero((codes | _BRACKET_TO_BRACE_BIT) == ord("{"))
    bracket_counts = np.diff(np.searchsorted(bracket_offsets, line_offsets))
    for line_index in np.flatnonzero(bracket_counts > MAX_NESTING_DEPTH).tolist():
        line = block.data[line_offsets[line_index] : line_offsets[line_index + 1]]
        _check_depth(line, block.first_line_number + line_index, source)


def _check_depth(data: bytes, first_line_number: int, source: str) -> None:
    codes = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    braces = codes | _BRACKET_TO_BRACE_BIT
    offsets = np.flatnonzero((braces == ord("{")) | (braces == ord("}")))
    offsets = offsets[np.searchsorted(np.flatnonzero(codes == ord('"')), offsets) % 2 == 0]  # Outside strings
    is_too_deep = np.cumsum(np.where(braces[offsets] == ord("{"), 1, -1)) > MAX_NESTING_DEPTH
    if is_too_deep.any():
        line_number = first_line_number + data.count(b"\n", 0, offsets[is_too_deep.argmax()])
        raise WenleiError(
            f"{source}, line {line_number}: lists and objects are nested more than {MAX_NESTING_DEPTH} levels deep. "
            "Flatten or remove the value."
        )


def _decode_values(text: str, first_line_number: int, source: str) -> list[Any]:
    """The JSON values that follow one another in ``text``."""
    values = []
    offset = len(text) - len(text.lstrip())
    try:
        while offset < len(text):
            value, offset = JSON_DECODER.raw_decode(text, offset)
            values.append(value)
            offset = separator.end() if (separator := _VALUE_SEPARATOR.match(text, offset)) else offset
    except json.JSONDecodeError as error:
        location, reason = f"line {first_line_number + error.lineno - 1}, column {error.colno}", error.msg
    except (ValueError, RecursionError):
        location, reason = f"line {first_line_number}", "a value is too long or too deeply nested"
    else:
        if len(values) <= 1 or all(isinstance(value, dict) for value in values):
            return values
        location, reason = f"line {first_line_number}", "several values that are not all objects"
    raise WenleiError(f"{source}, {location}: this is not valid JSON ({reason}). Fix or remove it.")


def _convert_document(document: Any, request: ReadRequest) -> pl.DataFrame:
    source = request.source
    document = select_rows(document, request)
    if isinstance(document, dict):
        if (
            any(is_text_name(key) and isinstance(value, str) for key, value in document.items())
            and "data" not in document
        ):
            return build_table_from_rows([document], source)
        lists = [value for value in document.values() if isinstance(value, list)]
        if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):  # As in {"data": [...]}
            document = lists[0]
        elif len(lists) < len(document):
            document = [document]
    if isinstance(document, list) and document and isinstance(document[0], dict) and "paragraphs" in document[0]:
        try:
            document = list(_iter_squad_questions(document))
        except (KeyError, TypeError, AttributeError):
            raise WenleiError(
                f"{source} is not valid SQuAD. Each article needs 'paragraphs', each paragraph a 'context' "
                "and 'qas', and each of those a 'question'."
            ) from None
    return convert_to_table([document] if isinstance(document, str) else document, source)


def _iter_squad_questions(articles: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for article in articles:
        title = {"title": article["title"]} if "title" in article else {}
        for paragraph in article["paragraphs"]:
            for entry in paragraph["qas"]:
                answers = [] if entry.get("is_impossible") else entry.get("answers")
                passage = {"context": paragraph["context"], "question": entry["question"]}
                yield {**entry, **title, **passage, "answers": answers}
