"""Conversion of loosely quoted delimited text to RFC 4180 quoting, which Polars requires."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from wenlei.data.dataset import MAX_TEXT_CHARACTERS
from wenlei.io.streams import Block

# An opening quote and the content after it. Repeated groups are atomic, because Python 3.11.2 (Debian 12) reports the
# wrong end for a possessive group that is not.
_QUOTED_CONTENT = rb'"[^"]*+(?>""[^"]*+)*+'
#: A UTF-8 character has up to four bytes. An opening quote that is not closed within this limit is part of the text.
_MAX_QUOTED_CELL_BYTES = 4 * MAX_TEXT_CHARACTERS


def normalize_quoting(blocks: Iterable[Block], separator: bytes) -> Iterator[Block]:
    """Yield blocks of complete rows in strict quoting. A row that spans two blocks is moved to the second."""
    pending = Block(b"", 1)
    for block in blocks:
        if pending.data:
            block = Block(pending.data + block.data, pending.first_line_number)
        complete_rows, incomplete_row = repair_quoting(block.data, separator, final=False)
        pending = Block(incomplete_row, block.first_line_number + complete_rows.count(b"\n") if incomplete_row else 0)
        if complete_rows:
            yield Block(complete_rows, block.first_line_number)
    if pending.data:
        yield Block(repair_quoting(pending.data, separator)[0], pending.first_line_number)


def repair_quoting(data: bytes, separator: bytes, *, final: bool = True) -> tuple[bytes, bytes]:
    """Escape the quotes that are part of a text, so that they do not merge rows.

    A pair of quotes delimits a cell only if it is at both ends of that cell. Returns the complete rows and, unless
    ``final``, a last row whose quoted cell may continue after ``data``.
    """
    if b'"' not in data:
        return data, b""
    escaped_separator = re.escape(separator)
    cell_start = rb"(?<![^%b\n])" % escaped_separator
    cell_end = rb"(?=%b|\r?\n)" % escaped_separator
    # In a TSV, a quoted cell with a line break is not accepted until ``_is_accidental_quote_pair`` has checked it.
    valid_content = _QUOTED_CONTENT.replace(b'[^"]', rb'[^"\n]') if separator == b"\t" else _QUOTED_CONTENT
    valid_prefix = re.compile(rb'(?>[^"]*+%b%b"%b)*+[^"]*+' % (cell_start, valid_content, cell_end))
    quoted_cell = re.compile(rb'%b%b(?:(?P<closing_quote>"%b)|\Z)' % (cell_start, _QUOTED_CONTENT, cell_end))
    space_prefixed_cell = re.compile(rb' +("[^"\n]*+")%b' % cell_end)  # As in: 1, "good, very"
    cell_remainder = re.compile(rb"[^%b\n]*(?<!\r)" % escaped_separator)

    output, offset = [], 0
    while (quote_offset := _find_match_end(valid_prefix, data, offset)) < len(data):
        cell = quoted_cell.match(data, quote_offset)
        if cell and cell["closing_quote"] and not _is_accidental_quote_pair(data, quote_offset, cell.end()):
            output.append(data[offset : cell.end()])
            offset = cell.end()
        elif cell and not cell["closing_quote"] and not final and len(data) - quote_offset <= _MAX_QUOTED_CELL_BYTES:
            prefix = b"".join([*output, data[offset:quote_offset]])
            row_start = _find_last_row_start(prefix)
            return prefix[:row_start], prefix[row_start:] + data[quote_offset:]
        else:
            previous_boundary = max(data.rfind(boundary, offset, quote_offset) for boundary in (separator, b"\n"))
            start = max(previous_boundary + 1, offset)
            if separator != b"\t" and (match := space_prefixed_cell.match(data, start)):
                end, repaired_cell = match.end(), match[1]
            else:
                end = _find_match_end(cell_remainder, data, quote_offset)
                repaired_cell = b'"%b"' % data[start:end].replace(b'"', b'""')
            output += [data[offset:start], repaired_cell]
            offset = end
    return b"".join([*output, data[offset:]]), b""


def _find_match_end(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    match = pattern.match(data, start)
    return match.end() if match else start


def _is_accidental_quote_pair(data: bytes, start: int, end: int) -> bool:
    """Whether each line between the quotes at ``start`` and ``end`` is a complete TSV row."""
    if data.find(b"\t", start, end) < 0 or data.find(b'""', start, end) >= 0:
        return False
    lines = data[data.rfind(b"\n", 0, start) + 1 : data.find(b"\n", end)].split(b"\n")
    return len({line.count(b"\t") for line in lines if line.strip()}) == 1


def _find_last_row_start(rows: bytes) -> int:
    """Return the offset after the last line break that is outside quotes."""
    end, quote_count = len(rows), 0
    while True:
        start = rows.rfind(b"\n", 0, end) + 1
        quote_count += rows.count(b'"', start, end)
        if quote_count % 2 == 0 or start == 0:
            return start
        end = start - 1
