import json
import os
import subprocess
import sys

import numpy as np
import pytest
from samples import generate_single_label_rows, get_column, write_jsonl

import wenlei

TEST_ROWS = generate_single_label_rows(60, seed=1)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "train.jsonl", generate_single_label_rows())
    write_jsonl(tmp_path / "test.jsonl", [*TEST_ROWS[:57], *(row | {"label": "体育"} for row in TEST_ROWS[57:])])
    wenlei.train("train.jsonl", model="ngram", output="saved")
    return tmp_path


def test_train_forwards_options(cli, working_directory):
    lines = "".join(f"{row['label']};{row['text']};x\n" for row in generate_single_label_rows())
    (working_directory / "表.csv").write_text(f"甲;乙;丙\n{lines}", encoding="gb18030")
    read_options = ["--text-column", "乙", "--label-column", "甲"]
    settings = ["--set", "cost=2", "--set", "max-features=5000", "--seed", 3, "--min-precision", 0.9]
    summary = cli("train", "表.csv", "-o", "new", "--model", "ngram", *read_options, *settings, "--json").json
    assert (summary["training_rows"], summary["labels"], summary["accuracy"]) == (120, ["体育", "科技", "财经"], 1)
    assert summary["settings"].items() >= {"cost": 2, "max_features": 5000, "seed": 3, "min_precision": 0.9}.items()
    assert cli("evaluate", "new", "表.csv", "--json").json["accuracy"] == 1  # The model stores its column names.


def test_train_requires_overwrite_to_replace_model(cli):
    arguments = ("train", "test.jsonl", "-o", "saved", "--model", "ngram")
    assert (cli(*arguments).status, wenlei.load("saved").manifest.training_rows) == (2, 120)
    assert "60 training rows" in cli(*arguments, "--overwrite").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "Cross-validation (out-of-fold predictions for 120 rows)"), (["--dev", "test.jsonl"], "Validation set (60 ")],
)
def test_train_reports_validation_method(cli, arguments, expected):
    assert expected in cli("train", "train.jsonl", "-o", "new", "--model", "ngram", *arguments).stdout


def test_evaluate_prints_flat_json_for_one_set(cli):
    summary = cli("evaluate", "saved", "test.jsonl", "--json").json
    assert (summary["rows"], summary["accuracy"], summary["micro_f1"]) == (
        60,
        pytest.approx(58 / 60),
        pytest.approx(58 / 60),
    )
    assert summary["macro_f1"] == pytest.approx((40 / 42 + 2 * 38 / 39) / 3)
    assert summary == json.loads(json.dumps(wenlei.evaluate("saved", "test.jsonl").to_dict()))


def test_evaluate_compares_sets_and_warns_of_overlap(cli, working_directory):
    status, stdout, stderr = cli("evaluate", "saved", "test.jsonl", "train.jsonl", "--report", "pages/报告.html")
    lines = [line.split() for line in stdout.splitlines()]
    assert status == 0
    assert ["Accuracy", "0.9667", "1.0000"] in lines
    assert ["体育", "财经", "1"] in lines
    assert "train.jsonl: 120 of 120 rows are also in the training data" in stderr
    assert "96.7%" in (working_directory / "pages/报告.html").read_text(encoding="utf-8")
    sets = cli("evaluate", "saved", "test.jsonl", "train.jsonl", "--json").json["sets"]
    assert [test_set["source"] for test_set in sets] == ["test.jsonl", "train.jsonl"]


def test_evaluate_escapes_control_characters_in_labels(cli, working_directory):
    write_jsonl(working_directory / "odd.jsonl", [row | {"label": "\x1b[2J[bold]x"} for row in TEST_ROWS])
    status, stdout, stderr = cli("evaluate", "saved", "odd.jsonl")
    assert (status, "\x1b" in stdout + stderr, "[bold]x" in stdout) == (0, False, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.csv -o new --model ngram", "missing.csv"),
        ("train empty.csv -o new --model ngram", "empty.csv"),
        ("train train.jsonl -o new --model ngarm", "Did you mean 'ngram'"),
        ("train train.jsonl -o new --model ngram --set cost", "KEY=VALUE"),
        ("train train.jsonl -o new --model ngram --set cost=much", "cost='much'"),
        ("train train.jsonl -o new --model ngram --set dev=x", "an option of the command"),
        ("train train.jsonl -o new --model ngram --set strip=(", "not a regular expression"),
        ("train train.jsonl -o new --model ngram --label-column topic", "topic"),
        ("train train.jsonl -o new --model ngram --config missing.toml", "Cannot read missing.toml"),
        ("train train.jsonl -o new --model ngram --config train.jsonl", "not UTF-8 TOML"),
        ("train train.jsonl -o new --config numeric.toml", "model"),
        ("train train.jsonl -o new --from missing", "missing"),
        ("train train.jsonl -o train.jsonl --model ngram --overwrite", "train.jsonl"),
        ("evaluate missing test.jsonl", "missing"),
        ("evaluate test.jsonl saved", "test.jsonl"),
        ("evaluate saved test.jsonl missing.csv", "missing.csv"),
        ("evaluate saved empty.csv", "empty.csv"),
        ("evaluate saved unlabelled.jsonl", "label"),
        ("evaluate saved test.jsonl --report test.jsonl", "is also the input"),
        ("evaluate saved test.jsonl --report train.jsonl", "--report is an HTML file"),
        ("evaluate saved test.jsonl --report empty.csv/page.html", "Cannot write"),
    ],
)
def test_invalid_command_prints_one_error_and_exits_with_status_2(cli, working_directory, command, message):
    (working_directory / "empty.csv").touch()
    (working_directory / "numeric.toml").write_text("model = 3")
    write_jsonl(working_directory / "unlabelled.jsonl", [{"text": text} for text in get_column(TEST_ROWS)])
    original_files = {path: path.read_bytes() for path in working_directory.rglob("*") if path.is_file()}
    status, stdout, stderr = cli(*command.split())
    *log_lines, error_line = stderr.splitlines()
    assert (status, stdout, error_line[:7]) == (2, "", "Error: ")
    assert message in error_line
    assert all(line.startswith("Read ") for line in log_lines)
    assert {path: path.read_bytes() for path in working_directory.rglob("*") if path.is_file()} == original_files


def test_output_is_independent_of_hash_seed_and_locale():
    script = """
import sys
from wenlei.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as system_exit:
        assert not system_exit.code
assert not {"torch", "sklearn", "onnxruntime"} & set(sys.modules)
"""
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    outputs = []
    for seed, locale in (("1", {}), ("2", ascii_locale)):
        commands = [
            "train train.jsonl -o new --model ngram --overwrite",
            "evaluate new test.jsonl --json --report a.html",
        ]
        environment = os.environ | locale | {"PYTHONHASHSEED": seed}
        outputs.append(subprocess.check_output([sys.executable, "-c", script, *commands], env=environment).decode())
        np.testing.assert_array_equal(
            *(wenlei.load(name).predict_proba(get_column(TEST_ROWS)) for name in ("new", "saved"))
        )
    assert outputs[0] == outputs[1]
    assert '"体育"' in outputs[0]
