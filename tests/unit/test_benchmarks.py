import re
import subprocess
import sys
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]


def test_list_option_imports_every_suite_and_prints_its_cases(tmp_path):
    command = [sys.executable, "-m", "benchmarks", tmp_path, "--list"]
    output = subprocess.check_output(command, cwd=PROJECT_ROOT, encoding="utf-8", errors="replace")

    cases = re.findall(r"^### (\w+)\.(\w+)\n\n(.+)", output, flags=re.MULTILINE)
    expected_suites = {path.stem for path in (PROJECT_ROOT / "benchmarks" / "suites").glob("[!_]*.py")}
    assert {suite for suite, _, _ in cases} == expected_suites
    assert [f"{suite}.{case}" for suite, case, caption in cases if caption == "None"] == []
