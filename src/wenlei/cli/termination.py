"""Cleanup of temporary files when the process is terminated."""

from __future__ import annotations

import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
#: `timeout` signals the process and then its group. The second signal must not interrupt the cleanup.
_CLEANUP_SECONDS = 5


@contextmanager
def exit_on_termination_signal() -> Iterator[None]:
    """Raise ``SystemExit(128 + signal)`` on SIGTERM and SIGHUP, so that ``with`` and ``finally`` blocks run.

    A signal that is already ignored or handled, as under ``nohup``, keeps its handler.
    """
    last_exit_time = -math.inf

    def handle_signal(signal_number: int, frame: object) -> None:
        nonlocal last_exit_time
        if monotonic() - last_exit_time > _CLEANUP_SECONDS:
            last_exit_time = monotonic()
            sys.exit(128 + signal_number)

    with ExitStack() as stack:
        for signal_number in _TERMINATION_SIGNALS:
            is_main_thread = threading.current_thread() is threading.main_thread()
            if is_main_thread and signal.getsignal(signal_number) == signal.SIG_DFL:
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
        yield
