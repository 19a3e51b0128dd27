"""Translation of Python parameter names in library messages to command-line syntax."""

from __future__ import annotations

import ast
import re
import shlex
from typing import Any

_PARAMETER_REFERENCE = re.compile(r"`(?P<name>[a-z_][a-z0-9_]*)(?:=(?P<value>[^`]+))?`")


class MessageTranslator:
    """Rewrites each backquoted ``name`` or ``name=value`` in a message for the running command."""

    def __init__(self) -> None:
        self._flags: dict[str, str] = {}
        self._negative_flags: dict[str, str] = {}
        self._argument_names: dict[str, str] = {}

    def register_command(self, command: Any) -> None:
        """Record the options and positional arguments of a Click command by their Python parameter names."""
        for parameter in command.params:
            flag = max(parameter.opts, key=len)
            if not flag.startswith("--"):
                self._argument_names[parameter.name] = (parameter.metavar or parameter.name.upper()).strip("[].")
                continue
            self._flags[parameter.name] = self._flags[flag[2:].replace("-", "_")] = flag
            if parameter.secondary_opts:
                self._negative_flags[parameter.name] = parameter.secondary_opts[0]

    def translate(self, message: str) -> str:
        """Return ``message`` with flags. A reference that the command has no syntax for is unchanged."""
        return _PARAMETER_REFERENCE.sub(self._translate_reference, message)

    def _translate_reference(self, match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        flag = self._flags.get(name)
        if value is None:
            return flag or self._argument_names.get(name, match[0])
        if flag is None:
            # Library functions pass every keyword that is not one of their parameters on as a setting.
            is_setting = "set" in self._flags and name not in self._argument_names
            return f"--set {name}={_format_value(value)}" if is_setting else match[0]
        if value == "True":
            return flag
        if value == "False":
            return self._negative_flags.get(name, f"no {flag}")
        return f"{flag} {_format_value(value)}"


def _format_value(source: str) -> str:
    """Convert the source of a Python literal to a shell argument.

    >>> [_format_value(source) for source in ("'bert'", "True", "1e-5", "[3, 4]", "'|'")]
    ['bert', 'true', '1e-5', '3,4', "'|'"]
    """
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError):
        value = source
    if isinstance(value, bool) or value is None:
        return source.lower()
    if isinstance(value, list | tuple):
        return shlex.quote(",".join(map(str, value)))
    return shlex.quote(value if isinstance(value, str) else source)
