"""SVG elements with escaped text. Colors are the page's CSS variables, with fallbacks for light and dark themes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from unicodedata import east_asian_width

from markupsafe import Markup

FONT_SIZE = 12
TEXT_COLOR = "var(--ink,#7b848f)"
MUTED_COLOR = "var(--muted,#7b848f)"
GRID_COLOR = "var(--line,#8884)"
ACCENT_COLOR = "var(--accent,#3b7be0)"
ERROR_COLOR = "var(--bad,#dd5a4f)"
SERIES_COLORS = (ACCENT_COLOR, "var(--warn,#c98a1b)", "var(--good,#2f9e68)", ERROR_COLOR, "#9a6fd8", MUTED_COLOR)


def create_element(name: str, *children: str, **attributes: Any) -> Markup:
    """Return an element. Underscores in attribute names become hyphens.

    >>> print(create_element("text", "a<b", text_anchor="end", x=1 / 3))
    <text text-anchor="end" x="0.33">a&lt;b</text>
    """
    attribute_markup = Markup("").join(
        Markup(' {}="{}"').format(key.replace("_", "-"), f"{value:.2f}" if isinstance(value, float) else value)
        for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, attribute_markup, Markup("").join(children))


def create_text(
    text: str, x: float, y: float, anchor: str = "middle", color: str = MUTED_COLOR, **attributes: Any
) -> Markup:
    """Return a text element that is vertically centered on ``y``."""
    return create_element("text", text, x=x, y=y, dy=".35em", text_anchor=anchor, fill=color, **attributes)


def create_tooltip(text: str) -> Markup:
    return create_element("title", text)


def create_svg(elements: Iterable[Markup], width: float, height: float, description: str) -> Markup:
    return create_element(
        "svg",
        *elements,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=round(width),
        height=round(height),
        role="img",
        aria_label=description,
        font_size=FONT_SIZE,
        font_family="system-ui, sans-serif",
    )


def estimate_text_width(text: str, font_size: float = FONT_SIZE) -> float:
    """Return a width in pixels. It is an overestimate, because the browser's font is unknown."""
    return font_size * sum(map(_estimate_em_width, text))


def truncate_middle(text: str, max_width: float, font_size: float = FONT_SIZE) -> str:
    """Replace the middle of ``text`` with an ellipsis until it fits. Class names often share a prefix."""
    for length in range(min(len(text), int(max_width)), 1, -1):
        truncated = text if length == len(text) else f"{text[: length // 2]}…{text[length // 2 - length :]}"
        if estimate_text_width(truncated, font_size) <= max_width:
            return truncated
    return text[:1]


def _estimate_em_width(character: str) -> float:
    if east_asian_width(character) in ("W", "F"):
        return 1
    return 0.72 if character.isupper() else 0.6
