"""Detection of label cells that join several classes, which would otherwise each become a class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, islice, pairwise
from typing import NamedTuple

from wenlei.data.dataset import Label
from wenlei.data.examples import normalize_label
from wenlei.errors import WenleiError

#: The value of ``label_separator`` that makes each cell one class.
NO_SEPARATOR = "none"
NAMED_SEPARATORS = {"space": " ", "tab": "\t", "newline": "\n"}

# The more often a character occurs in ordinary class names, the more evidence it needs.
_LIST_SEPARATORS = tuple(";|；｜\t\n")
_COMMAS = tuple(",，、")
_WORD_SEPARATORS = (*"/／+#&@~^*$%!\\", " and ", *"和与 _-")
#: Bounds the subset search, which is quadratic in the number of distinct cells.
_MAX_CHECKED_CELLS = 300
#: Bounds the time spent on a column of texts that was chosen as the label column by mistake.
_MAX_DISTINCT_CELLS = 3000


class JoinedLabel(NamedTuple):
    cell: str
    separator: str


def check_joined_labels(
    labels: Iterable[Label], source: str, known_classes: Iterable[Label] = (), level_separator: str | None = None
) -> None:
    """Raise ``WenleiError`` if a label that is not among ``known_classes`` joins several classes."""
    if joined := find_joined_label(labels, known_classes, level_separator):
        names = {separator: name for name, separator in NAMED_SEPARATORS.items()}
        raise WenleiError(
            f"{source}: the label {joined.cell[:60]!r} appears to join several classes. "
            f"Pass `label_separator='{names.get(joined.separator, joined.separator)}'` to split such cells, "
            f"or `label_separator='{NO_SEPARATOR}'` to keep each cell whole as one class."
        )


def find_joined_label(
    labels: Iterable[Label], known_classes: Iterable[Label] = (), level_separator: str | None = None
) -> JoinedLabel | None:
    """Return a label that joins other classes, with its separator, which is no part of ``level_separator``.

    >>> find_joined_label(["joy", "love", "joy/love"]), find_joined_label(["World", "Tech", "Sci/Tech"])
    (JoinedLabel(cell='joy/love', separator='/'), None)
    """
    known_keys = set(map(normalize_label, known_classes))
    distinct_labels = islice(dict.fromkeys(labels), _MAX_DISTINCT_CELLS)
    cells = {normalize_label(label): label for label in distinct_labels if isinstance(label, str)}
    all_keys = known_keys | cells.keys()
    for separator in _LIST_SEPARATORS + _COMMAS + _WORD_SEPARATORS:
        if normalize_label(separator) in normalize_label(level_separator or ""):
            continue
        split_cells = {
            cell: parts
            for key, cell in cells.items()
            if separator in cell and key not in known_keys and len(parts := _split_key(key, separator)) > 1
        }
        if split_cells and (cell := _select_joined_cell(split_cells, all_keys, separator)):
            return JoinedLabel(cell, separator)
    return None


def _split_key(key: str, separator: str) -> tuple[str, ...]:
    parts = (part.strip() for part in key.split(normalize_label(separator)))
    return tuple(dict.fromkeys(normalize_label(part) for part in parts if part))


def _select_joined_cell(split_cells: dict[str, tuple[str, ...]], all_keys: set[str], separator: str) -> str | None:
    unions = _find_unions(split_cells, all_keys, separator)
    if separator in _WORD_SEPARATORS:
        return unions[0] if 2 * len(unions) >= min(len(split_cells), _MAX_CHECKED_CELLS) else None
    min_class_count = 1 if separator in _LIST_SEPARATORS else 2
    with_classes = (cell for cell, parts in split_cells.items() if len(all_keys.intersection(parts)) >= min_class_count)
    combinations = split_cells if _are_combinations(list(split_cells.values()), all_keys) else ()
    return next(chain(unions, with_classes, combinations), None)


def _find_unions(split_cells: dict[str, tuple[str, ...]], all_keys: set[str], separator: str) -> list[str]:
    """Return the cells whose parts are exactly the union of the parts of other, shorter cells."""
    part_sets = {frozenset(_split_key(key, separator)) for key in all_keys}
    sets_by_part = defaultdict(list)
    for part_set in filter(None, part_sets):
        sets_by_part[min(part_set)].append(part_set)

    def is_union(parts: frozenset[str]) -> bool:
        subsets = (subset for part in parts for subset in sets_by_part[part] if subset < parts)
        return frozenset().union(*subsets) == parts

    return [cell for cell in list(split_cells)[:_MAX_CHECKED_CELLS] if is_union(frozenset(split_cells[cell]))]


def _are_combinations(split_cells: list[tuple[str, ...]], all_keys: set[str]) -> bool:
    """Whether most parts recur, after different predecessors. Paths of a tree and ordinary names do not."""
    part_counts = Counter(chain.from_iterable(split_cells))
    edges = {edge for parts in split_cells for edge in pairwise((None, *parts))}
    recurring_count = sum(count + (part in all_keys) > 1 for part, count in part_counts.items())
    return len(edges) > len(part_counts) and 2 * recurring_count > len(part_counts)
