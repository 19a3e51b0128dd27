"""Line, scatter and bar charts as SVG, to embed in a page or save as a file."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

from markupsafe import Markup

from wenlei.reports.svg import (
    ACCENT_COLOR,
    FONT_SIZE,
    GRID_COLOR,
    MUTED_COLOR,
    SERIES_COLORS,
    TEXT_COLOR,
    create_element,
    create_svg,
    create_text,
    create_tooltip,
    estimate_text_width,
)

# Sizes are in pixels.
_WIDTH = 540
_HEIGHT = 320
_PLOT_LEFT = 64
_PLOT_RIGHT = _WIDTH - 24
_PLOT_TOP = 30
_PLOT_BOTTOM = _HEIGHT - 48
_TICK_LABEL_Y = _PLOT_BOTTOM + 14.0
_MAX_BAR_WIDTH = 64
_MAX_LINE_MARKERS = 40
_MAX_TICK_INTERVALS = 6


@dataclass(frozen=True)
class Axis:
    title: str = ""
    #: Whether the scale is logarithmic.
    log: bool = False
    #: Whether values are fractions that are displayed as percentages.
    percent: bool = False
    #: Values that the axis range must include, in addition to the data.
    include: tuple[float, ...] = ()

    def format_value(self, value: float) -> str:
        if self.percent:
            return f"{100 * value:.4g}%"
        if abs(value) >= 1e6:
            return f"{value / 1e6:.4g}M"
        return f"{value / 1e3:.4g}k" if abs(value) >= 1e4 else f"{value:.4g}"

    def compute_ticks(self, values: Iterable[float]) -> list[float]:
        """Return at least two round numbers that enclose ``values``.

        >>> Axis().compute_ticks([3, 47]), Axis(log=True).compute_ticks([30, 4000])
        ([0, 10, 20, 30, 40, 50], [10, 100, 1000, 10000])
        """
        values = [*values, *self.include] or [1]
        minimum, maximum = min(values), max(values)
        if self.log:
            first_exponent = math.floor(math.log10(minimum))
            last_exponent = max(first_exponent + 1, math.ceil(math.log10(maximum)))
            return [10**exponent for exponent in range(first_exponent, last_exponent + 1)]
        min_step = ((maximum - minimum) or abs(maximum) or 1) / _MAX_TICK_INTERVALS
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
        # The tolerance prevents an extra tick when rounding error moves a bound past a multiple of `step`.
        last_index = math.ceil(maximum / step - 1e-9)
        first_index = min(math.floor(minimum / step + 1e-9), last_index - 1)
        return [index * step for index in range(first_index, last_index + 1)]

    def can_display(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.log)


class Point(NamedTuple):
    label: str
    x: float
    y: float
    #: Points of one group share a color and a legend entry.
    group: str = ""


class Bar(NamedTuple):
    label: str
    value: float
    tooltip: str = ""


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: _Box) -> bool:
        overlaps_horizontally = self.x < other.x + other.width and other.x < self.x + self.width
        return overlaps_horizontally and self.y < other.y + other.height and other.y < self.y + self.height


class _Scale:
    """Maps data values to pixel coordinates from ``start`` to ``end``."""

    def __init__(self, axis: Axis, values: Iterable[float], start: float, end: float) -> None:
        self.axis = axis
        self.ticks = axis.compute_ticks(values)
        self.start = start
        self.end = end

    def __call__(self, value: float) -> float:
        transform = math.log if self.axis.log else float
        minimum, maximum = transform(self.ticks[0]), transform(self.ticks[-1])
        return self.start + (transform(value) - minimum) / (maximum - minimum) * (self.end - self.start)


def draw_line_chart(
    series: Mapping[str, Sequence[tuple[float, float]]], x_axis: Axis, y_axis: Axis, *, diagonal: bool = False
) -> Markup:
    """Draw one line for each named series. ``diagonal`` adds a dashed line from corner to corner."""
    series = {
        name: [(x, y) for x, y in points if x_axis.can_display(x) and y_axis.can_display(y)]
        for name, points in series.items()
    }
    x_scale, y_scale, elements = _draw_axes([point for points in series.values() for point in points], x_axis, y_axis)
    if diagonal:
        corners = {"x1": _PLOT_LEFT, "y1": _PLOT_BOTTOM, "x2": _PLOT_RIGHT, "y2": _PLOT_TOP}
        elements.append(create_element("line", **corners, stroke=MUTED_COLOR, stroke_dasharray="4 4"))
    for points, color in zip(series.values(), cycle(SERIES_COLORS)):
        coordinates = " ".join(f"{x_scale(x):.1f},{y_scale(y):.1f}" for x, y in points)
        elements.append(create_element("polyline", points=coordinates, fill="none", stroke=color, stroke_width=2))
        if len(points) <= _MAX_LINE_MARKERS:
            elements += [_draw_marker(Point("", x, y), x_scale, y_scale, color, radius=3) for x, y in points]
    return create_svg([*elements, *_draw_legend(series)], _WIDTH, _HEIGHT, f"{y_axis.title} by {x_axis.title}")


def draw_scatter_plot(points: Sequence[Point], x_axis: Axis, y_axis: Axis) -> Markup:
    """Draw labeled points. Each label is positioned where it overlaps the fewest markers and earlier labels."""
    points = [point for point in points if x_axis.can_display(point.x) and y_axis.can_display(point.y)]
    x_scale, y_scale, elements = _draw_axes([(point.x, point.y) for point in points], x_axis, y_axis)
    colors = dict(zip(dict.fromkeys(point.group for point in points), cycle(SERIES_COLORS)))
    radius = 5
    obstacles = [_Box(x_scale(point.x) - radius, y_scale(point.y) - radius, 2 * radius, 2 * radius) for point in points]
    for point in points:
        box = _position_label(point.label, x_scale(point.x), y_scale(point.y), obstacles)
        obstacles.append(box)
        elements.append(_draw_marker(point, x_scale, y_scale, colors[point.group], radius))
        elements.append(create_text(point.label, box.x + box.width / 2, box.y + box.height / 2, color=TEXT_COLOR))
    return create_svg([*elements, *_draw_legend(colors)], _WIDTH, _HEIGHT, f"{y_axis.title} against {x_axis.title}")


def draw_bar_chart(bars: Sequence[Bar], x_axis: Axis, y_axis: Axis) -> Markup:
    """Draw vertical bars that start at zero."""
    y_scale = _Scale(y_axis, [0, *(bar.value for bar in bars)], _PLOT_BOTTOM, _PLOT_TOP)
    elements = _draw_titles_and_y_ticks(x_axis, y_scale)
    spacing = (_PLOT_RIGHT - _PLOT_LEFT) / max(len(bars), 1)
    width = min(0.7 * spacing, _MAX_BAR_WIDTH)
    for index, bar in enumerate(bars):
        center = _PLOT_LEFT + (index + 0.5) * spacing
        top, bottom = sorted([y_scale(bar.value), y_scale(0)])
        bounds = {"x": center - width / 2, "y": top, "width": width, "height": bottom - top}
        elements += [
            create_element("rect", create_tooltip(bar.tooltip or bar.label), **bounds, rx=2, fill=ACCENT_COLOR),
            create_text(y_axis.format_value(round(bar.value, 3)), center, top - 9, color=TEXT_COLOR),
            create_text(bar.label, center, _TICK_LABEL_Y),
        ]
    return create_svg(elements, _WIDTH, _HEIGHT, f"{y_axis.title} by {x_axis.title}")


def _draw_axes(
    points: Sequence[tuple[float, float]], x_axis: Axis, y_axis: Axis
) -> tuple[_Scale, _Scale, list[Markup]]:
    x_scale = _Scale(x_axis, (x for x, _ in points), _PLOT_LEFT, _PLOT_RIGHT)
    y_scale = _Scale(y_axis, (y for _, y in points), _PLOT_BOTTOM, _PLOT_TOP)
    elements = _draw_titles_and_y_ticks(x_axis, y_scale)
    for tick in x_scale.ticks:
        x = x_scale(tick)
        elements.append(create_element("line", x1=x, x2=x, y1=_PLOT_BOTTOM, y2=_PLOT_TOP, stroke=GRID_COLOR))
        elements.append(create_text(x_axis.format_value(tick), x, _TICK_LABEL_Y))
    return x_scale, y_scale, elements


def _draw_titles_and_y_ticks(x_axis: Axis, y_scale: _Scale) -> list[Markup]:
    elements = [
        create_text(x_axis.title, (_PLOT_LEFT + _PLOT_RIGHT) / 2, _HEIGHT - 10),
        # The coordinates of the y title are in its rotated frame.
        create_text(y_scale.axis.title, -(_PLOT_TOP + _PLOT_BOTTOM) / 2, 9, transform="rotate(-90)"),
    ]
    for tick in y_scale.ticks:
        y = y_scale(tick)
        elements.append(create_element("line", x1=_PLOT_LEFT, x2=_PLOT_RIGHT, y1=y, y2=y, stroke=GRID_COLOR))
        elements.append(create_text(y_scale.axis.format_value(tick), _PLOT_LEFT - 7, y, "end"))
    return elements


def _draw_marker(point: Point, x_scale: _Scale, y_scale: _Scale, color: str, radius: int) -> Markup:
    x_line = f"{x_scale.axis.title}: {x_scale.axis.format_value(point.x)}"
    y_line = f"{y_scale.axis.title}: {y_scale.axis.format_value(point.y)}"
    tooltip = create_tooltip(f"{point.label}\n{x_line}\n{y_line}".strip())
    return create_element("circle", tooltip, cx=x_scale(point.x), cy=y_scale(point.y), r=radius, fill=color)


def _draw_legend(names: Iterable[str]) -> list[Markup]:
    elements = []
    x = float(_PLOT_LEFT)
    for name, color in zip(names, cycle(SERIES_COLORS)):
        if name:
            elements.append(create_element("circle", cx=x + 4, cy=11, r=4, fill=color))
            elements.append(create_text(name, x + 13, 11, "start"))
            x += estimate_text_width(name) + 28
    return elements


def _position_label(label: str, x: float, y: float, obstacles: list[_Box]) -> _Box:
    width = estimate_text_width(label)
    # In order of preference: right, left, above, below, and three diagonals.
    offsets = [(8, 0), (-8 - width, 0), (-width / 2, -14), (-width / 2, 14), (6, -12), (6, 12), (-6 - width, -12)]
    candidates = [_Box(x + x_offset, y - FONT_SIZE / 2 + y_offset, width, FONT_SIZE) for x_offset, y_offset in offsets]
    visible_candidates = [box for box in candidates if _PLOT_LEFT <= box.x <= _WIDTH - width]
    return min(visible_candidates or candidates, key=lambda box: sum(map(box.overlaps, obstacles)))
