"""Lazy imports, and errors that name the package extra to install."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from wenlei.errors import WenleiError

ExtraName = Literal["train", "serve", "spark"]

_PACKAGES_BY_EXTRA: dict[ExtraName, tuple[str, ...]] = {
    "train": ("torch", "transformers", "huggingface_hub", "onnx"),
    "serve": ("fastapi", "starlette", "uvicorn", "prometheus_client"),
    "spark": ("pyspark", "pandas", "pyarrow"),
}


class MissingExtraError(WenleiError):
    """An optional dependency is not installed."""


@contextmanager
def require_extra(extra: ExtraName | None) -> Iterator[None]:
    """Convert a failed import of one of the packages of ``extra`` to an error with the install command.

    Any other import error propagates unchanged, as do all errors if ``extra`` is None.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if extra is None or package not in _PACKAGES_BY_EXTRA[extra]:
            raise
        raise MissingExtraError(
            f'The package {package} is not installed. In wenlei\'s source directory, run: pip install ".[{extra}]"'
        ) from None


def import_object(path: str, extra: ExtraName | None = None) -> Any:
    """Import ``package.module:name``. Only for registry entries and lazy public names: linters cannot follow it."""
    module_name, _, attribute_name = path.partition(":")
    with require_extra(extra):
        return getattr(importlib.import_module(module_name), attribute_name)
