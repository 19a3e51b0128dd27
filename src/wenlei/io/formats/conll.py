"""CoNLL files: a token and its tag on each line, and a blank line after each sentence."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.formats.base import InputFile
from wenlei.io.parsing.texts import UNSPACED_CHARACTER
from wenlei.io.streams import Block

_SUFFIXES = (".conll", ".bio", ".bioes", ".bmes", ".iob", ".iob2")
_TAG = re.compile(r"O|[BIMESLU](?:[-_]\S+)?")
_FIELDS = re.compile(r"[^ \t\r]+")
_UNSPACED = re.compile(UNSPACED_CHARACTER)
_INDEX = re.compile(r"\d+(?:[-.]\d+)?")
_CHARACTER_WITH_POSITION = re.compile(r".[0-9]+")
_ENTITIES_DTYPE = pl.List(pl.Struct({"start": pl.Int64, "end": pl.Int64, "label": pl.String}))

_SAMPLE_BYTES = 1 << 13
#: The fraction of lines that must fit a layout for it to apply to the file.
_MIN_MATCHING_FRACTION = 0.9
#: Tokens are joined without spaces if this fraction of them are single characters.
_MIN_SINGLE_CHARACTER_FRACTION = 0.99


def is_conll(file: InputFile) -> bool:
    if file.request.options.get("separator"):
        return False
    if file.suffix in _SUFFIXES:
        return True
    lines = [line for line in file.first_block.get_sample(_SAMPLE_BYTES).decode().split("\n") if not _is_comment(line)]
    last_fields = [fields[-1] if len(fields) > 1 else "" for line in lines if (fields := _FIELDS.findall(line))]
    tags = [field for field in last_fields if _TAG.fullmatch(field)]
    if len(tags) < _MIN_MATCHING_FRACTION * len(last_fields) or "O" not in tags:
        return False
    # Single letters other than O, without a type, could be class labels.
    has_only_outside_tags = len(tags) > 1 and set(tags) == {"O"}
    return has_only_outside_tags or any(map(_get_entity_type, tags))


def read_conll(file: InputFile) -> Iterator[pl.DataFrame]:
    lines = _split_fields(file.iter_blocks(), file.request.source)
    sentences = [list(sentence) for has_fields, sentence in groupby(lines, bool) if has_fields]
    tokens = _extract_tokens(list(chain.from_iterable(sentences)))
    is_character_level = sum(len(token) == 1 for token in tokens) >= _MIN_SINGLE_CHARACTER_FRACTION * len(tokens)
    token_iterator = iter(tokens)
    rows = [
        _join_tokens([(next(token_iterator), fields[-1]) for fields in sentence], is_character_level)
        for sentence in sentences
    ]
    texts = pl.Series("text", [text for text, _ in rows], pl.String)
    yield pl.DataFrame([texts, pl.Series("entities", [entities for _, entities in rows], _ENTITIES_DTYPE)])


def _is_comment(line: str) -> bool:
    if line.startswith(("# ", "#\t")):
        return not _TAG.fullmatch(_FIELDS.findall(line)[-1])
    return line.startswith("-DOCSTART-")


def _get_entity_type(tag: str) -> str:
    return tag[2:]


def _split_fields(blocks: Iterable[Block], source: str) -> Iterator[tuple[str, ...]]:
    """The fields of each line, of which the last is a tag. Empty between sentences."""
    for block in blocks:
        for line_number, line in enumerate(block.data.decode().split("\n")[:-1], block.first_line_number):
            fields = _FIELDS.findall(line)
            if not fields or _is_comment(line):
                yield ()
            elif _TAG.fullmatch(fields[-1]) and (len(fields) > 1 or line[0] in " \t"):
                yield tuple(fields)
            else:
                raise WenleiError(
                    f"{source}, line {line_number}: {line.strip()[:60]!r} is not a token and its tag. "
                    "End the line with a tag such as O, B-PER or I-PER."
                )


def _extract_tokens(lines: list[tuple[str, ...]]) -> list[str]:
    """Each line's token: the first field that is not an index, without a position suffix."""
    token_index = 0
    while _is_index_column(lines, token_index):
        token_index += 1
    tokens = [fields[token_index] if len(fields) > token_index + 1 else " " for fields in lines]
    if _has_position_suffixes(tokens):
        return [token[0] + token[1:].rstrip(string.digits) for token in tokens]
    return tokens


def _is_index_column(lines: list[tuple[str, ...]], column_index: int) -> bool:
    """Whether the column numbers the tokens or the sentences, and is followed by a token and a tag."""
    if not lines or not all(_INDEX.fullmatch(fields[column_index]) for fields in lines):
        return False
    return sum(len(fields) > column_index + 2 for fields in lines) >= _MIN_MATCHING_FRACTION * len(lines)


def _has_position_suffixes(tokens: list[str]) -> bool:
    """Whether each token is a character followed by its position in its word, as in the Weibo corpus: 北0 京1."""
    matching_count = sum(token[-1].isdigit() and bool(_CHARACTER_WITH_POSITION.fullmatch(token)) for token in tokens)
    return matching_count >= _MIN_MATCHING_FRACTION * len(tokens) and any(map(_UNSPACED.match, tokens))


def _join_tokens(sentence: list[tuple[str, str]], is_character_level: bool) -> tuple[str, list[dict[str, int | str]]]:
    """The text of a sentence of (token, tag) pairs, and its entities with offsets into that text."""
    text_parts: list[str] = []
    entities: list[dict[str, int | str]] = []
    length, open_label = 0, None
    for token, tag in sentence:
        if (
            text_parts
            and not is_character_level
            and not (_UNSPACED.match(text_parts[-1][-1]) or _UNSPACED.match(token))
        ):
            text_parts.append(" ")
            length += 1
        text_parts.append(token)
        start, length = length, length + len(token)
        # B begins an entity, I and M continue it, E and L end it, S and U are a single token, and O is outside.
        prefix, label = tag[0], _get_entity_type(tag) or "entity"
        if prefix in "IMEL" and label == open_label:
            entities[-1]["end"] = length
        elif prefix != "O":
            entities.append({"start": start, "end": length, "label": label})
        open_label = label if prefix in "BIM" else None
    return "".join(text_parts), entities
