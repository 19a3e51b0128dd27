"""Run benchmarks of wenlei and its peers, and print the results as Markdown tables."""

import argparse
import importlib
import inspect
import os
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import BenchmarkContext, Row, format_markdown_table

Case = Callable[[BenchmarkContext], Iterable[Row]]


def find_cases(suite: str) -> dict[str, Case]:
    module = importlib.import_module(f"{suites.__name__}.{suite}")
    return {
        f"{suite}.{name}": case
        for name, case in vars(module).items()
        if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
    }


def main() -> None:
    os.environ.setdefault("WENLEI_RETAIN_MEMORY", "1")  # As the CLI does. It applies to in-process peers too.
    suite_names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("data_directory", type=Path, help="contains one directory per dataset: train.*, dev.*, test.*")
    parser.add_argument("names", nargs="*", metavar="SUITE[.CASE]", help=f"default: all of {', '.join(suite_names)}")
    parser.add_argument("--list", action="store_true", help="list the cases without running them")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="cache directory for trained models and untimed results"
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="number of seeds to average scores over")
    parser.add_argument("--rows", type=int, metavar="N", help="read at most N rows per file, for a smoke test")
    parser.add_argument("--only", action="append", default=[], metavar="NAME", help="run only these datasets or models")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a wenlei setting")
    options = parser.parse_intermixed_args()

    cases: dict[str, Case] = {}
    for requested_name in options.names or suite_names:
        suite = requested_name.partition(".")[0]
        suite_cases = find_cases(suite) if suite in suite_names else {}
        if not (
            selected_cases := {name: case for name, case in suite_cases.items() if requested_name in (suite, name)}
        ):
            parser.error(
                f"unknown suite or case '{requested_name}'; choose from {', '.join(suite_cases or suite_names)}"
            )
        cases |= selected_cases

    with tempfile.TemporaryDirectory() as temporary_directory:
        settings = dict(item.partition("=")[::2] for item in options.set)
        cache_directory = options.keep or Path(temporary_directory)
        cache_directory.mkdir(parents=True, exist_ok=True)
        context = BenchmarkContext(
            options.data_directory,
            Path(temporary_directory),
            cache_directory,
            options.seeds,
            options.rows,
            options.only,
            settings,
        )
        for name, case in cases.items():
            print(f"### {name}\n\n{inspect.getdoc(case)}\n", flush=True)
            if not options.list:
                with redirect_stdout(sys.stderr):  # Some peers write training logs to stdout.
                    rows = list(case(context))
                print(format_markdown_table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
