"""Progress reporting. The library emits updates, and the entry point decides how to display them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

#: Called with the completed amount, in the unit of ``total``, and a short status message.
ProgressCallback = Callable[[float, str], None]


@contextmanager
def _ignore_progress(description: str, total: float) -> Iterator[ProgressCallback]:
    yield lambda completed, message: None


progress_display: ContextVar[Callable[[str, float], AbstractContextManager[ProgressCallback]]] = ContextVar(
    "progress_display", default=_ignore_progress
)


def track_progress(description: str, total: float) -> AbstractContextManager[ProgressCallback]:
    """Open a progress indicator on the current display."""
    return progress_display.get()(description, total)
