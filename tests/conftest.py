import json
import os
import shutil
import signal
import sys
from importlib.machinery import PathFinder
from typing import NamedTuple

import pytest
from hypothesis import settings

pytest_plugins = ["data_fixtures"]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Results must not depend on the machine's GPU. With CUDA_VISIBLE_DEVICES=0, the suite runs on that GPU.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
# This sets torch's thread count. Idle threads busy-wait, which starves the other test process.
os.environ.setdefault("MKL_NUM_THREADS", "1")
# A shell starts background jobs with SIGINT ignored, but some tests send that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)

# There is no deadline, because the first call of a Numba kernel includes its compilation.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


class FullPrecisionImportHook:
    """Disables bf16 when ``wenlei.neural.devices`` is first imported, so that results do not depend on the CPU.

    Patching the module in a fixture would import torch for every test. A mixed-precision test patches ``has_bf16``.
    """

    def find_spec(self, name, path, target=None):
        if name != "wenlei.neural.devices":
            return None
        spec = PathFinder.find_spec(name, path)
        execute_module = spec.loader.exec_module

        def execute_and_patch_module(module):
            execute_module(module)
            assert callable(module.has_bf16)
            module.has_bf16 = lambda device: False

        spec.loader.exec_module = execute_and_patch_module
        return spec


sys.meta_path.insert(0, FullPrecisionImportHook())


@pytest.fixture(autouse=True)
def isolated_cache_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")))  # noqa: PTH111
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and os.environ["CUDA_VISIBLE_DEVICES"]:
        pytest.skip("requires CPU-only execution")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys):
    """``cli("train", data_path, "-o", output_directory)`` runs the command line in this process."""
    from wenlei.cli import main

    def run_command(*arguments):
        capsys.readouterr()
        status = 0
        try:
            main(list(map(str, arguments)))
        except SystemExit as system_exit:
            status = system_exit.code or 0
        return CommandResult(status, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="module")
def browser():
    """Chromium without network access. Module-scoped, since Playwright's event loop disturbs later tests."""
    if not (chromium_path := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        instance = playwright.chromium.launch(executable_path=chromium_path, args=flags)
        yield instance
        instance.close()


@pytest.fixture(scope="module")
def spark():
    pyspark = pytest.importorskip("pyspark.sql")
    if not shutil.which("java"):
        pytest.skip("needs Java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        spark_config = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            "spark.ui.enabled": False,
            "spark.sql.execution.arrow.maxRecordsPerBatch": 40,
        }
        with pyspark.SparkSession.builder.master("local[1]").config(map=spark_config).getOrCreate() as session:
            yield session
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Spark leaves its own, which breaks tests of Ctrl-C.
