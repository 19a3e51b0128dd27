"""Rendering of self-contained HTML pages. Templates extend ``base.html``, and their variables are escaped."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wenlei.errors import WenleiError
from wenlei.utils.atomic_write import AnyPath, open_output_file, validate_output_path

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(template_name: str, **context: Any) -> str:
    """Render a template. Its ``percent`` and ``number`` filters display None as a dash."""
    return _get_environment().get_template(template_name).render(context)


def write_report(path: AnyPath, html: str, inputs: Iterable[object] = ()) -> None:
    """Write ``html`` atomically. ``path`` must not be one of ``inputs``."""
    with open_output_file(validate_report_path(path, inputs)) as file:
        file.write(html.encode(errors="replace"))


def validate_report_path(path: AnyPath, inputs: Iterable[object] = ()) -> Path:
    """Raise the errors of ``write_report`` in advance, before a long computation."""
    path = validate_output_path(path, inputs)
    if path.suffix.lower() not in (".html", ".htm"):
        raise WenleiError(f"{path}: `report` is an HTML file, so end its name in .html.")
    return path


@cache
def _get_environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("wenlei.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters["percent"] = lambda fraction, decimals=1: (
        "–" if fraction is None else f"{fraction:.{decimals}%}"
    )
    environment.filters["number"] = lambda value, decimals=0: "–" if value is None else f"{value:,.{decimals}f}"
    return environment
