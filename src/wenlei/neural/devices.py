"""Device selection, mixed precision and multi-process communication."""

from __future__ import annotations

import atexit
import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from time import perf_counter
from typing import Any

import torch
import torch.distributed as distributed

from wenlei.errors import WenleiError
from wenlei.utils.parallel import get_thread_count, is_launched_by_torchrun

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # Parameters of glibc's mallopt.
_GPU_BYTES_PER_TOKEN_BUDGET = 8 * 10**9
_MAX_TOKEN_BUDGET_MULTIPLIER = 8

# Torch starts a thread for each core of the host, even in a container with a lower CPU quota.
if torch.get_num_threads() > get_thread_count():
    torch.set_num_threads(get_thread_count())

# OpenMP's threads do not survive a fork, and a child that waited for them would hang.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@cache
def _get_gpu_owner_pid() -> int | None:
    return os.getpid() if torch.cuda.is_available() else None


def has_gpu() -> bool:
    """Whether this process can use CUDA. A forked child cannot, once its parent has queried it."""
    return _get_gpu_owner_pid() == os.getpid()


def select_device(name: str | None) -> torch.device:
    """Resolve a ``device`` value. "auto" and None select CUDA if it is available, otherwise the CPU."""
    if name == "cuda" and not has_gpu():
        reason = "no GPU is visible to this process" if torch.version.cuda else "this is a CPU-only build of torch"
        raise WenleiError(f"`device='cuda'` is unavailable: {reason}. Use `device='auto'` or `device='cpu'`.")
    return torch.device("cuda" if name != "cpu" and has_gpu() else "cpu")


def get_token_budget_multiplier(device: torch.device) -> int:
    """Return the factor by which token limits exceed those on a CPU. On a GPU, small batches waste time."""
    if device.type != "cuda":
        return 1
    multiplier = torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_TOKEN_BUDGET
    return min(max(multiplier, 1), _MAX_TOKEN_BUDGET_MULTIPLIER)


def fork_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restore torch's random state on exit. No GPU other than ``device`` is initialized."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def disable_tf32(device: torch.device) -> Iterator[None]:
    """Make cuDNN's RNNs use float32. With their default, TF32, results differ from those on a CPU."""
    if device.type != "cuda":
        yield
        return
    rnn_backend: Any = torch.backends.cudnn.rnn
    previous_precision = rnn_backend.fp32_precision
    rnn_backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        rnn_backend.fp32_precision = previous_precision


def has_bf16(device: torch.device) -> bool:
    """Whether ``device`` has native bf16 instructions. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


@contextmanager
def _disable_cudnn_attention(device: torch.device) -> Iterator[None]:
    """cuDNN builds a new attention plan for each input shape, and most batches have a new shape."""
    if device.type != "cuda":
        yield
        return
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def _retain_freed_memory() -> None:
    """Stop glibc from unmapping large arrays that the next step would fault in again. This cannot be undone."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


def _join_process_group(device: torch.device) -> torch.device:
    """Join the processes that ``torchrun`` started, and return this rank's device. An existing group is reused."""
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return device


class DeviceContext:
    """The training device, its precision, and this process's rank under ``torchrun``."""

    def __init__(self, device: str | None = None, bf16: bool = True) -> None:
        self.device = select_device(device)
        self.rank, self.world_size = 0, 1
        if is_launched_by_torchrun():
            self.device = _join_process_group(self.device)
            self.rank, self.world_size = distributed.get_rank(), distributed.get_world_size()
        elif device != "cpu" and self.device.type == "cpu" and torch.backends.mps.is_available():
            self.device = torch.device("mps")
        self.bf16 = bf16 and has_bf16(self.device)
        if self.device.type == "cpu" and os.environ.get("WENLEI_RETAIN_MEMORY") == "1":
            _retain_freed_memory()

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """The context of a forward pass: mixed precision, and no cuDNN attention."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16), _disable_cudnn_attention(self.device):
            yield

    def measure_flops(self) -> float:
        """Return the floating-point operations per second of a matrix product, as the best of 8 runs."""
        size = 512 if self.device.type == "cpu" else 4096
        x = torch.ones(size, 2 * size, device=self.device)
        best_seconds = math.inf
        with self.autocast():
            for _ in range(8):
                start_time = perf_counter()
                (x.T @ x)[0, 0].item()
                best_seconds = min(best_seconds, perf_counter() - start_time)
        return 8 * size**3 / best_seconds  # (2 * size) ** 2 outputs, each with 2 * size operations.

    def sum_gradients(self, parameters: list[torch.nn.Parameter]) -> None:
        """Sum the gradients over all processes, in one all-reduce.

        ``DistributedDataParallel`` assumes one backward pass over a fixed set of parameters, which adversarial
        training and gradual freezing violate.
        """
        if self.world_size == 1:
            return
        gradients = {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}
        flat_gradients = torch.cat([gradient.to_dense().ravel() for gradient in gradients.values()])
        distributed.all_reduce(flat_gradients)
        summed_gradients = flat_gradients.split([parameter.numel() for parameter in gradients])
        for parameter, gradient in zip(gradients, summed_gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each value over all processes, so that all make the same time-based decisions."""
        if self.world_size == 1:
            return list(values)
        maxima = torch.tensor(values, dtype=torch.float32, device=self.device)
        distributed.all_reduce(maxima, distributed.ReduceOp.MAX)
        return maxima.tolist()
