"""JSON layouts of annotation tools and published data sets: wrapped rows, and splits or classes under keys."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from wenlei.errors import WenleiError
from wenlei.io.detection import column_names
from wenlei.io.detection.split_names import find_split_name
from wenlei.io.formats.base import InputFile
from wenlei.io.read_options import ReadRequest

_RASA_YAML = re.compile(rb"^nlu:[ \t]*\r?\n(?:.*\n)*?[ \t]*- intent:", re.MULTILINE)
_YAML_SAMPLE_BYTES = 4096
#: In shorter lists of equal length, a label column need not repeat a value.
_MIN_TEXTS_PER_CLASS = 10


def select_rows(document: Any, request: ReadRequest) -> Any:
    """Return the part of a JSON document that holds the rows: Rasa's examples, or the split that ``sheet`` names."""
    if not isinstance(document, dict):
        return document
    if "rasa_nlu_data" in document:
        return select_rows(document["rasa_nlu_data"], request)
    if isinstance(document.get("common_examples"), list):
        return document["common_examples"]
    splits = {name: rows for name, rows in document.items() if _holds_rows(rows)}
    if any(find_split_name(name) for name in splits):
        return _select_split(splits, request)
    if len(document) == 1 and isinstance(inner := next(iter(document.values())), dict) and _holds_rows(inner):
        return select_rows(inner, request)
    if _holds_texts_by_class(document, request):
        return [{"text": text, "label": label} for label, texts in document.items() for text in texts]
    return document


def _holds_texts_by_class(document: dict[str, Any], request: ReadRequest) -> bool:
    """Whether ``document`` maps class names to lists of texts, rather than column names to columns."""
    lists = list(document.values())
    if len(lists) < 2 or not all(isinstance(texts, list) and set(map(type, texts)) <= {str} for texts in lists):
        return False
    column_keys = column_names.PLAIN_TEXT_NAMES.union(request.expected_names)
    if any(column_names.is_label_name(key) or find_split_name(key) or key in column_keys for key in document):
        return False
    return len(set(map(len, lists))) > 1 or (
        request.labeled
        and len(lists[0]) >= _MIN_TEXTS_PER_CLASS
        and not any(map(column_names.is_common_name, document))
        and all(2 * len(set(texts)) > len(texts) for texts in lists)
    )


def _holds_rows(value: Any) -> bool:
    """Whether ``value`` is a list of records, or a dict that holds lists."""
    if isinstance(value, dict):
        return any(isinstance(item, list) for item in value.values())
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict | list) for row in value)


def _select_split(splits: dict[str, Any], request: ReadRequest) -> Any:
    if len(splits) == 1:
        return next(iter(splits.values()))
    names, option = list(splits), request.options.get("sheet")
    choice = str(option)
    for position, name in enumerate(names, 1):
        if option is not None and choice.lower() in (name.lower(), str(position)):
            return splits[name]
    reason = "holds several splits" if option is None else f"has no split {choice!r}. Its splits are"
    raise WenleiError(
        f"{request.source} {reason}: {', '.join(map(repr, names[:30]))}. "
        f"Choose one with `sheet={'train' if 'train' in splits else names[0]!r}`."
    )


def is_yaml(file: InputFile) -> bool:
    has_yaml_suffix = file.suffix in (".yml", ".yaml")
    return not file.request.options.get("separator") and (
        has_yaml_suffix or _RASA_YAML.search(file.first_block.data[:_YAML_SAMPLE_BYTES]) is not None
    )


def refuse_yaml(file: InputFile) -> NoReturn:
    raise WenleiError(
        f"{file.request.source} is YAML, which is not a supported format. Convert it to CSV or JSON with a text and a "
        "label in each row. Rasa's JSON format is supported."
    )
