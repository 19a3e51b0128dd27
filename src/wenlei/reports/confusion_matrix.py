"""An SVG confusion matrix that stays readable with many classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup

from wenlei.reports.svg import (
    ACCENT_COLOR,
    ERROR_COLOR,
    GRID_COLOR,
    TEXT_COLOR,
    create_element,
    create_svg,
    create_text,
    create_tooltip,
    estimate_text_width,
    truncate_middle,
)

_MAX_CLASSES_IN_ORIGINAL_ORDER = 20
# A matrix with more than `_MAX_CLASSES_SHOWN` classes is reduced to the `_REDUCED_CLASS_COUNT` most confused.
_MAX_CLASSES_SHOWN = 80
_REDUCED_CLASS_COUNT = 50
# Sizes are in pixels.
_MAX_MATRIX_SIZE = 880
_MAX_CELL_SIZE = 46
_MAX_LABEL_WIDTH = 190
_AXIS_TITLE_MARGIN = 30
_MIN_FONT_SIZE = 7
_MAX_FONT_SIZE = 13


def order_classes(class_indices: list[int], confusions: np.ndarray) -> list[int]:
    """Select the classes to display, and order them so that frequently confused classes are adjacent.

    ``confusions`` has rows of (expected class, predicted class, count), most frequent first.
    """
    if len(class_indices) <= _MAX_CLASSES_IN_ORIGINAL_ORDER:
        return class_indices
    limit = len(class_indices) if len(class_indices) <= _MAX_CLASSES_SHOWN else _REDUCED_CLASS_COUNT
    clusters: dict[int, list[int]] = {}  # Maps each class to the ordered cluster that contains it.
    for expected, predicted, _ in confusions[: limit * limit].tolist():
        if len(clusters.keys() | {expected, predicted}) > limit:
            continue
        left = clusters.setdefault(expected, [expected])
        right = clusters.setdefault(predicted, [predicted])
        if left is right:
            continue
        # Orient both clusters so that the two classes are near the junction.
        if 2 * left.index(expected) < len(left):
            left = left[::-1]
        if 2 * right.index(predicted) >= len(right):
            right = right[::-1]
        merged = left + right
        clusters |= dict.fromkeys(merged, merged)
    clustered_indices = [class_index for cluster in clusters.values() for class_index in cluster]
    return list(dict.fromkeys([*clustered_indices, *class_indices]))[:limit]


def draw_confusion_matrix(
    names: Sequence[str], class_indices: Sequence[int], counts: Mapping[tuple[int, int], int], totals: Sequence[int]
) -> Markup:
    """``counts`` is keyed by row and column. A cell's opacity grows with its fraction of the row total.

    Labels and cells have a ``data-select`` attribute with their entries of ``class_indices``.
    """
    cell_size = min(_MAX_CELL_SIZE, _MAX_MATRIX_SIZE // len(names))
    matrix_size = cell_size * len(names)
    font_size = min(_MAX_FONT_SIZE, cell_size - 1)
    labels = [truncate_middle(name, _MAX_LABEL_WIDTH, font_size) for name in names]
    label_width = max(estimate_text_width(label, font_size) for label in labels)
    rotate_column_labels = label_width >= cell_size - 4

    grid_offsets = range(0, matrix_size + 1, cell_size)
    grid_path = "".join(f"M0 {offset}H{matrix_size}M{offset} 0V{matrix_size}" for offset in grid_offsets)
    elements = [create_element("path", d=grid_path, stroke=GRID_COLOR, stroke_width=0.6)]
    for index, label in enumerate(labels):
        center = (index + 0.5) * cell_size
        row_label = create_text(label, -6, center, "end", TEXT_COLOR)
        if rotate_column_labels:
            column_label = create_text(label, 6, center, "start", TEXT_COLOR, transform="rotate(-90)")
        else:
            column_label = create_text(label, center, -12, color=TEXT_COLOR)
        tooltip = create_tooltip(names[index])
        elements.append(create_element("g", tooltip, row_label, column_label, data_select=class_indices[index]))
    for (row, column), count in counts.items():
        fraction = min(1, count / max(totals[row], 1))
        tooltip = create_tooltip(f"{names[row][:60]} → {names[column][:60]}: {count:,} ({fraction:.1%})")
        cell = _draw_cell(row, column, count, fraction, cell_size, font_size)
        selection = f"{class_indices[row]},{class_indices[column]}"
        elements.append(create_element("g", tooltip, cell, data_select=selection, data_count=count))

    left = _AXIS_TITLE_MARGIN + label_width
    top = _AXIS_TITLE_MARGIN + (label_width if rotate_column_labels else font_size)
    titles = [
        create_text("Predicted", left + matrix_size / 2, 8),
        create_text("Label", -top - matrix_size / 2, 8, transform="rotate(-90)"),
    ]
    matrix = create_element("g", *elements, transform=f"translate({left:.0f} {top:.0f})", font_size=font_size)
    return create_svg([*titles, matrix], left + matrix_size + 2, top + matrix_size + 2, "Confusion matrix")


def _draw_cell(row: int, column: int, count: int, fraction: float, cell_size: int, max_font_size: int) -> Markup:
    if row == column:
        color, opacity = ACCENT_COLOR, 0.1 + 0.5 * fraction
    else:
        color, opacity = ERROR_COLOR, 0.07 + 0.8 * fraction**0.6  # The exponent makes small error rates visible.
    x, y = column * cell_size, row * cell_size
    square = create_element("rect", x=x, y=y, width=cell_size, height=cell_size, fill=color, opacity=opacity)
    font_size = float(min(max_font_size, (cell_size - 2) / estimate_text_width(str(count), 1)))
    if font_size < _MIN_FONT_SIZE:
        return square
    return square + create_text(str(count), x + cell_size / 2, y + cell_size / 2, color=TEXT_COLOR, font_size=font_size)
