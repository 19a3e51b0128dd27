"""The base dependencies alone train linear models, audit data and run saved networks."""

import importlib.metadata
import subprocess
import sys
import tomllib

import samples
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from paths import MODEL_FIXTURES_DIRECTORY, REPOSITORY_DIRECTORY

PROGRAM = """
import sys
from importlib.machinery import PathFinder

fixtures, *unavailable_modules = sys.argv[1:]

class BaseInstallFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in unavailable_modules else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = BaseInstallFinder

import wenlei

for name in ("ngram", "fasttext"):
    wenlei.train("rows.jsonl", model=name, output=name)
    print(wenlei.evaluate(name, "rows.jsonl", report=f"{name}.html").accuracy)
print(wenlei.train("rows.jsonl").predict("football champion league"))
wenlei.audit("rows.jsonl", output="audit")
wenlei.predict("ngram", "rows.jsonl", "predictions.xlsx")
print(len(wenlei.predict("ngram", "predictions.xlsx")))
for name in ("1-textcnn", "1-bert", "1-entities"):
    print(len(wenlei.load(f"{fixtures}/{name}").predict(["a", "b"])))
try:
    wenlei.train("rows.jsonl", model="dpcnn")
except wenlei.WenleiError as error:
    print("[train]" in str(error))
"""


def list_modules_outside_base_install():
    pending = tomllib.loads((REPOSITORY_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))["project"][
        "dependencies"
    ]
    base_distributions = {"wenlei"}
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name not in base_distributions and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            base_distributions.add(name)
            pending += importlib.metadata.requires(name) or []
    return [
        module
        for module, distributions in importlib.metadata.packages_distributions().items()
        if module.isidentifier() and base_distributions.isdisjoint(map(canonicalize_name, distributions))
    ]


def test_base_install_runs_without_extras(tmp_path):
    unavailable_modules = list_modules_outside_base_install()
    assert {"torch", "pandas", "fastapi"} <= set(unavailable_modules)
    samples.write_jsonl(tmp_path / "rows.jsonl", samples.generate_single_label_rows(60, "en"))
    command = [sys.executable, "-c", PROGRAM, MODEL_FIXTURES_DIRECTORY, *unavailable_modules]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["1.0", "1.0", "['sport']", "60", "2", "2", "2", "True"]
