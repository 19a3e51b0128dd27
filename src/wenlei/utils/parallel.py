"""Numba kernels (compiled functions) that release the GIL, the threads that run them, and ``torchrun`` ranks."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: Any) -> Function:
    """Decorator that compiles ``function`` with Numba. Division by zero follows NumPy, and does not raise.

    Numba's ``parallel=True`` is unsafe under threads or ``fork``. Use ``thread_map`` to run a kernel in parallel.
    """
    import numba

    compile_function = partial(numba.njit, function, nogil=True, fastmath=True, error_model="numpy", **options)
    try:
        return cast(Function, compile_function(cache=True))
    except RuntimeError:  # No cache directory is writable, so each process compiles the function.
        return cast(Function, compile_function())


def inline_kernel(function: Function) -> Function:
    """Like ``kernel``, but inlined into calling kernels, which avoids reference counting of array arguments."""
    return kernel(function, inline="always")


def get_thread_count() -> int:
    """Return ``OMP_NUM_THREADS`` if it is set, and otherwise the number of CPUs available to this process."""
    configured = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # One number for each nesting level.
    if configured.isdecimal() and int(configured) > 0:
        return int(configured)
    return get_cpu_count()


@cache
def get_cpu_count() -> int:
    """Return the CPU count within the affinity mask and the container's CPU quota."""
    import joblib  # Imported on first use, which a linear model's prediction of one text never reaches.

    return joblib.cpu_count()


def thread_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``map`` on a thread pool. No thread outlives the call, which keeps ``fork`` safe."""
    if len(items) < 2 or get_thread_count() == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(min(get_thread_count(), len(items)))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def is_launched_by_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_main_process() -> bool:
    """Return whether this process logs and saves results: rank 0 under ``torchrun``, and otherwise always."""
    return not is_launched_by_torchrun() or os.environ["RANK"] == "0"
