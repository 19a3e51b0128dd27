"""Heuristics that list the columns that can hold the text or the label, from their names and values."""

from __future__ import annotations

from wenlei.io.detection import column_names as names
from wenlei.io.detection.column_profile import MIN_VALUES_FOR_REPEATS, ColumnProfile
from wenlei.io.parsing.texts import is_token_list

#: Columns with fewer values than this fraction of the fullest column's are not chosen by their values.
_MIN_FILL_FRACTION = 0.2
#: In fewer rows, a text column can have one value for each label by chance.
_MIN_ROWS_TO_OVERRIDE_TEXT_NAME = 20


def find_text_candidates(columns: list[ColumnProfile], label: ColumnProfile | None, labeled: bool) -> list[str]:
    """Return the names of the columns that can be the text. More than one means that the table is ambiguous."""
    columns = _drop_label_descriptions(columns, label)
    if plain := [column.name for column in columns if names.normalize_name(column.name) in names.PLAIN_TEXT_NAMES]:
        return plain
    columns = [column for column in columns if not _has_metadata_name(column)]
    columns = [column for column in columns if not names.is_label_name(column.name) or column.is_prose]
    if token_lists := _find_token_lists(columns):
        return token_lists

    named = [column for column in columns if names.is_text_name(column.name)]
    blank_named = [column for column in named if not column.distinct_count]
    if named := [column for column in named if column.has_words] or blank_named:
        # A title can have a longer body beside it, under an unknown name.
        max_mean_bytes = max(column.mean_bytes for column in named)
        longer = [column for column in columns if column.mean_bytes > max_mean_bytes and column.is_prose]
        return [column.name for column in columns if column in named or column in longer]

    columns = _drop_sparse_columns(columns)
    prose = [column.name for column in columns if column.is_prose]
    # Of two columns, one must be the label, even if both look like prose.
    if prose and not (labeled and label is None and len(columns) == 2):
        return prose
    textual = [column for column in columns if column.has_words]
    if not textual and len(columns) == 1 and (names.is_text_name(columns[0].name) or not columns[0].is_date_or_code):
        textual = columns
    textual.sort(key=lambda column: (column.is_prose, column.distinct_count, column.mean_bytes))
    return [column.name for column in textual[-1:]]


def find_label_candidates(columns: list[ColumnProfile]) -> list[str]:
    """Return the names of the columns that can be the label. More than one means that the table is ambiguous."""
    if any(names.normalize_name(column.name) == "intent" for column in columns):  # Rasa rows have entities as well.
        columns = [column for column in columns if names.normalize_name(column.name) != "entities"]
    if plain := [column.name for column in columns if names.normalize_name(column.name) in names.PLAIN_LABEL_NAMES]:
        return plain
    if named := [column for column in columns if names.is_label_name(column.name)]:
        non_empty = [column for column in named if (column.values != "[]").any()]
        return [column.name for column in non_empty or named]
    possible = [
        column
        for column in _drop_sparse_columns(columns)
        if column.distinct_count and not names.is_id_name(column.name) and not column.is_date
        if column.has_repeats or len(column.values) < MIN_VALUES_FOR_REPEATS
    ]
    likely = [column for column in possible if column.has_repeats and column.distinct_count > 1]
    return [column.name for column in likely or possible]


def _has_metadata_name(column: ColumnProfile) -> bool:
    return names.is_id_name(column.name) or names.is_date_name(column.name)


def _drop_sparse_columns(columns: list[ColumnProfile]) -> list[ColumnProfile]:
    max_value_count = max((len(column.values) for column in columns), default=0)
    return [column for column in columns if len(column.values) >= _MIN_FILL_FRACTION * max_value_count]


def _drop_label_descriptions(columns: list[ColumnProfile], label: ColumnProfile | None) -> list[ColumnProfile]:
    """Drop the columns that have one value for each label, if a more varied column can be the text."""
    content_columns = [column for column in columns if not _has_metadata_name(column)]
    texts = [column for column in content_columns if not names.is_label_name(column.name)]
    if len(texts) <= 1:
        return columns
    labels = [label] if label else [column for column in content_columns if column not in texts] or texts

    def is_label_description(column: ColumnProfile) -> bool:
        has_text_name = names.is_text_name(column.name)
        if not has_text_name and not column.is_prose:
            return False
        alternatives = [other for other in texts if other.distinct_count > column.distinct_count and other.has_words]
        if has_text_name and not names.is_description_name(column.name):  # Such a name needs strong counterevidence.
            if len(column.values) < _MIN_ROWS_TO_OVERRIDE_TEXT_NAME:
                return False
            alternatives = [other for other in alternatives if other.is_prose]
        return bool(alternatives) and any(other is not column and column.is_determined_by(other) for other in labels)

    return [column for column in columns if column not in texts or not is_label_description(column)]


def _find_token_lists(columns: list[ColumnProfile]) -> list[str]:
    """Return the column with the longest token lists, if no string column could be the text."""
    if any(column.has_words and (names.is_text_name(column.name) or not column.has_repeats) for column in columns):
        return []
    token_lists = [column for column in columns if is_token_list(column.column)]
    token_lists = [column for column in token_lists if not column.has_repeats or "token" in column.name.lower()]
    return [max(token_lists, key=lambda column: column.mean_bytes).name] if token_lists else []
