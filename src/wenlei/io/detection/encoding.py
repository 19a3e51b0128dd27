"""Detection of a text file's encoding."""

from __future__ import annotations

import re
from itertools import islice

import chardet

_PREFERRED_ENCODINGS = ("gb18030", "big5hkscs", "cp1252")
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "ascii", *_PREFERRED_ENCODINGS),
    *("cp949", "cp932", "euc_jis_2004"),
    *("cp1250", "cp1251", "koi8-r", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
)
_MAX_SAMPLE_WORDS = 1000
#: A word with a non-ASCII byte. If that is its first byte, the previous word is included, as in "for £3".
_NON_ASCII_WORD = re.compile(rb"(?<![0-9@-\xff])(?:[A-Za-z]++ |[0-9@-\x7f]*+)[\x80-\xff][0-9@-\xff]*+")
_MIN_UTF8_CHARACTERS_PER_ERROR = 4


def detect_encoding(data: bytes) -> str:
    """One of ``ENCODINGS``. If none fits, UTF-8, whose decoder then reports the invalid line."""
    if b"\0" not in data:  # UTF-16 cannot be split at single bytes.
        # ASCII text is the same in every other encoding, and would outweigh a few Chinese labels.
        words = [match[0] for match in islice(_NON_ASCII_WORD.finditer(data), _MAX_SAMPLE_WORDS)]
        if _is_mostly_utf8(b" ".join(words)):
            return "utf-8"
        # chardet tolerates an incomplete last character, which is valid only where a chunk was cut.
        data = b" ".join(dict.fromkeys(words)) + (b"\n" if data[-1:].isascii() else b"")
    results = chardet.detect_all(
        data, ignore_threshold=True, compat_names=False, include_encodings=ENCODINGS, no_match_encoding="utf-8"
    )
    return max(results, key=_score_result)["encoding"] or "utf-8"


def _score_result(result: chardet.DetectionDict) -> float:
    """A few words give every encoding a confidence near 0. The square root makes a preferred one win such ties."""
    return result["confidence"] ** (0.5 if result["encoding"] in _PREFERRED_ENCODINGS else 1)


def _is_mostly_utf8(data: bytes) -> bool:
    """chardet rules out UTF-8 at one invalid byte, and a single-byte code page then misreads every valid row."""
    text = data.decode(errors="replace")
    error_count = text.count("\ufffd")
    valid_count = len(text) - len(text.encode("ascii", "ignore")) - error_count
    return valid_count > _MIN_UTF8_CHARACTERS_PER_ERROR * error_count
