import builtins
import importlib.util
import io
import os
import runpy

import pytest
from numba.core import caching

from wenlei.utils.parallel import get_cpu_count, get_thread_count, kernel


def test_kernel_compiles_without_writable_cache(monkeypatch):
    def raise_permission_error(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    double_value = kernel(lambda value: 2 * value)
    assert double_value(21) == 42
    assert double_value.stats.cache_path is None


@pytest.mark.parametrize(
    ("configured", "expected"), [("7", 7), ("7,2", 7), (" 7 ", 7), ("0", None), ("", None), ("all", None)]
)
def test_get_thread_count_parses_omp_num_threads(configured, expected, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpu_count = get_thread_count()
    monkeypatch.setenv("OMP_NUM_THREADS", configured)
    assert get_thread_count() == (expected or cpu_count)


def test_thread_count_respects_container_cpu_quota(monkeypatch, request):
    quota_path, real_open, real_exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists

    def open_with_quota(path, *arguments, **options):
        return io.StringIO("250000 100000") if path == quota_path else real_open(path, *arguments, **options)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota_path or real_exists(path))
    monkeypatch.setattr(builtins, "open", open_with_quota)
    get_cpu_count.cache_clear()
    request.addfinalizer(get_cpu_count.cache_clear)
    assert get_thread_count() == 3


def test_torch_thread_count_is_capped_by_cpu_count(monkeypatch):
    torch = pytest.importorskip("torch")
    configured_counts = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("wenlei.utils.parallel.get_cpu_count", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", configured_counts.append)
    monkeypatch.setattr(os, "register_at_fork", lambda **callbacks: None, raising=False)
    runpy.run_path(importlib.util.find_spec("wenlei.neural.devices").origin)
    assert configured_counts == [3]
