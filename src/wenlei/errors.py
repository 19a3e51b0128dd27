"""The exception for invalid user input, and helpers that build its messages."""

import difflib
from collections.abc import Collection, Iterable

_MAX_LISTED_CHOICES = 100


class WenleiError(ValueError):
    """Invalid input or arguments. The message states the cause, its location and the fix.

    Messages name Python parameters in backquotes, as `name` or `name=value`. The CLI shows the flag instead.
    """


def validate_names(names: Iterable[str], valid_names: Collection[str], message_prefix: str) -> None:
    """Raise an error for the first of ``names`` that is not in ``valid_names``, suggesting the closest match."""
    for name in names:
        if name not in valid_names:
            raise WenleiError(f"{message_prefix} '{name}'. {suggest_name(name, list(valid_names))}")


def suggest_name(name: str, choices: list[str]) -> str:
    """Return a sentence that names the choice closest to ``name`` or, if none is close, lists the choices."""
    if close_matches := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean '{close_matches[0]}'?"
    suffix = " ..." if len(choices) > _MAX_LISTED_CHOICES else "."
    return f"Choose from: {', '.join(choices[:_MAX_LISTED_CHOICES])}{suffix}"
