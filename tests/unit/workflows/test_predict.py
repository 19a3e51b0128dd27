import json
import os
import signal
import subprocess
import sys
import time

import polars as pl
import pytest
import samples

import wenlei
from wenlei.io.reader import read_dataset

WENLEI = [sys.executable, "-m", "wenlei"]


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_predict_appends_model_results_to_rows(model, texts, monkeypatch):
    monkeypatch.setattr("wenlei.workflows.predict._MAX_BATCH_PROBABILITIES", 500)
    table = wenlei.predict(model, {"id": range(len(texts)), "text": texts}, top=2)
    probabilities = model.predict_proba(texts)
    assert table.columns == ["id", "text", "prediction", "score", "top"]
    assert table["id"].to_list() == list(range(len(texts)))
    assert table["prediction"].to_list() == model.predict(texts)
    assert table["score"].to_list() == pytest.approx(probabilities.max(1))
    for top, row in zip(table["top"].to_list(), probabilities, strict=True):
        best = sorted(zip(row, model.classes_, strict=True), reverse=True)[:2]
        assert top == [{"label": label, "score": pytest.approx(score)} for score, label in best]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx", ".csv.gz"])
def test_predict_preserves_blank_rows_long_ids_and_score_column(model, tmp_path, suffix):
    source, output = tmp_path / "in.csv", tmp_path / f"out{suffix}"
    source.write_text("id,text,score\n110101199003071234,足球冠军,007\n2,,1.0\n3,=股票银行,NA\n", encoding="utf-8")
    assert wenlei.predict(model, source, output, top=2, explain=True) is None
    table = read_dataset(output, labeled=False, text_column="text").table
    assert table["id"].to_list() == ["110101199003071234", "2", "3"]
    assert table["text"].to_list() == ["足球冠军", None, "=股票银行"]
    assert table["score"].to_list() == ["007", "1.0", "NA"]
    assert table["prediction"].to_list() == model.predict(["足球冠军", "", "=股票银行"])
    assert float(table["wenlei_score"][0]) == pytest.approx(model.predict_proba("足球冠军").max())


def test_predict_prefixes_conflicting_columns_repeatedly(model):
    table = pl.DataFrame({"text": ["足球"], "prediction": ["mine"]})
    for _ in range(2):
        table = wenlei.predict(model, table)
    assert table["prediction", "wenlei_prediction", "wenlei_wenlei_prediction"].row(0) == ("mine", "体育", "体育")


def test_predict_keeps_score_column_that_appears_late(model, tmp_path):
    rows = [{"text": "足球" * 200}] * 2000 + [{"text": "股票", "score": "mine"}]
    table = wenlei.predict(model, samples.write_jsonl(tmp_path / "in.jsonl", rows))
    assert table["input_score"][-1] == "mine"
    assert table["score"][-1] == pytest.approx(model.predict_proba("股票").max())


@pytest.mark.parametrize("labels", [[1, 2, 7], ["1", "007", "2.0"], [0.5, 1.0, 2.0], [True, False, False]])
def test_predict_preserves_label_type(labels):
    rows = [row | {"label": labels[index % 3]} for index, row in enumerate(samples.generate_single_label_rows(30))]
    table = wenlei.predict(wenlei.train(rows, model="ngram"), samples.get_column(rows[:3]), top=1, explain=True)
    for row, label in zip(table.to_dicts(), labels, strict=True):
        assert {repr(row["prediction"]), repr(row["top"][0]["label"]), repr(row["explanation"]["label"])} == {
            repr(label)
        }


def test_predict_keeps_schema_for_batch_without_labels():
    model = wenlei.train(samples.generate_multi_label_rows(), model="ngram")
    without_labels, with_labels = wenlei.predict(model, ["?"]), wenlei.predict(model, ["足球冠军联赛股票银行利率"])
    assert without_labels.dtypes[1:] == with_labels.dtypes[1:] == wenlei.predict(model, []).dtypes[1:]
    assert without_labels.row(0) == ("?", [], [])
    assert sorted(with_labels["prediction"][0]) == ["体育", "财经"]


def test_predict_refuses_to_overwrite_input_or_model(model_directory, tmp_path):
    source = samples.write_jsonl(tmp_path / "in.jsonl", [{"text": "足球"}])
    for output in (source, model_directory / "model.json"):
        before = output.read_bytes()
        with pytest.raises(wenlei.WenleiError, match="also the input"):
            wenlei.predict(model_directory, source, output)
        assert output.read_bytes() == before


def test_predict_keeps_existing_output_after_late_input_error(model, tmp_path):
    source, output = samples.write_jsonl(tmp_path / "in.jsonl", [{"text": "足球" * 200}] * 2000), tmp_path / "out.jsonl"
    source.write_bytes(source.read_bytes() + b"{broken\n")
    output.write_text("earlier")
    with pytest.raises(wenlei.WenleiError, match="line 2001"):
        wenlei.predict(model, source, output)
    assert output.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [source, output]


def test_predict_command_gives_same_rows_for_texts_and_files(cli, model_directory, tmp_path):
    flags = ["--top", "9", "--explain"]
    source = samples.write_jsonl(tmp_path / "in.jsonl", [{"text": "足球冠军"}, {"text": ""}])
    rows = parse_json_lines(cli("predict", model_directory, "--text", "足球冠军", "--text", "", *flags).stdout)
    cli("predict", model_directory, "--text", "足球冠军", "--text", "", "-o", tmp_path / "out.jsonl", *flags)
    assert rows == parse_json_lines(cli("predict", model_directory, source, *flags).stdout)
    assert rows == parse_json_lines((tmp_path / "out.jsonl").read_text(encoding="utf-8"))
    assert (rows[0]["prediction"], len(rows[0]["top"])) == ("体育", 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "two", "words"], "in quotes"),
        (["--pair", "a"], "--pair-column"),
        (["--text", "a", "--pair", "b"], "single texts"),
        (["--text", "a", "--text", "b", "--pair", "c"], "one for each"),
        (["--text", "a", "--sheet", "b"], "--sheet applies only to DATA"),
        (["missing.csv"], "no file"),
    ],
)
def test_predict_command_reports_invalid_arguments(cli, model_directory, arguments, message):
    status, stdout, stderr = cli("predict", model_directory, *arguments)
    assert (status, stdout) == (2, "")
    assert message in stderr


def test_predict_command_escapes_text_in_colored_table(cli, model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    text = "足球\x1b[2J[bold]"
    for source in (["--text", text], [samples.write_jsonl(tmp_path / "in.jsonl", [{"text": text}])]):
        stdout = cli("predict", model_directory, *source, "--explain").stdout
        assert "体育" in stdout and "[bold]" in stdout and "\x1b[7;32m球" in stdout
        assert "\x1b[2J" not in stdout


def test_predict_command_draws_sentence_weights_as_bars(cli, model_directory, monkeypatch):
    def explain(self, text, pair=None, label=None):
        sentences = [
            {"text": "足球", "start": 0, "end": 2, "weight": 0.8},
            {"text": "股票", "start": 3, "end": 5, "weight": 0.2},
        ]
        return {"label": "体育", "spans": [], "sentences": sentences}

    monkeypatch.setattr(wenlei.Model, "explain", explain)
    assert len(wenlei.predict(model_directory, ["足球。股票！"], explain=True)["explanation"][0]["sentences"]) == 2
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    stdout = cli("predict", model_directory, "--text", "足球。股票！", "--explain").stdout
    assert "█████ 足球。" in stdout and "█     股票！" in stdout


def test_predict_command_streams_pipe_until_reader_closes(model_directory):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    with subprocess.Popen([*WENLEI, "predict", model_directory], **pipes, encoding="utf-8", env=environment) as process:
        for text, label in [("足球冠军", "体育"), ("股票银行", "财经")]:
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["prediction"] == label
        process.stdout.close()
        print("芯片", file=process.stdin, flush=True)
        assert (process.wait(30), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(("signal_number", "name"), [(signal.SIGTERM, "out.csv"), (signal.SIGHUP, "out.jsonl")])
def test_termination_signal_leaves_no_temporary_files(model_directory, tmp_path, signal_number, name):
    output_path = tmp_path / name
    output_path.write_text("original")
    command = [*WENLEI, "predict", model_directory, "-o", output_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as process:
        print("足球冠军", file=process.stdin, flush=True)
        while process.poll() is None and not list(tmp_path.glob(".*/*" if name.endswith(".csv") else ".*")):
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert process.wait(30) == 128 + signal_number
        assert "Traceback" not in process.stderr.read()
    assert list(tmp_path.iterdir()) == [output_path]
    assert output_path.read_text() == "original"


def test_predict_preserves_read_only_output(cli, model_directory, tmp_path):
    output_path = tmp_path / "out.csv"
    output_path.write_text("original")
    output_path.chmod(0o444)
    status, _, stderr = cli("predict", model_directory, "--text", "足球", "-o", output_path)
    assert (status, output_path.read_text()) == (2, "original")
    assert "out.csv is read-only" in stderr


def test_predict_command_refuses_to_append_to_input(cli, model_directory, tmp_path, monkeypatch):
    source = samples.write_jsonl(tmp_path / "in.jsonl", [{"text": "足球"}])
    with source.open("a") as appended, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", appended)
        assert cli("predict", model_directory, source).status == 2
    assert parse_json_lines(source.read_text(encoding="utf-8")) == [{"text": "足球"}]


def test_predict_command_avoids_heavy_imports_for_one_text(model_directory):
    wenlei.load(model_directory).predict_with_scores(
        "足球"
    )  # Cache the kernels, since compilation imports more modules.
    command = [sys.executable, "-X", "importtime", *WENLEI[1:], "predict", model_directory, "--text", "足球"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"polars", "joblib", "torch", "sklearn", "onnxruntime", "fastapi"}


def test_predict_keeps_order_of_concurrent_batches(model, texts, tmp_path, monkeypatch):
    monkeypatch.setattr("wenlei.workflows.predict._MAX_BATCH_PROBABILITIES", 20)
    pl.DataFrame({"text": texts}).write_ndjson(tmp_path / "in.jsonl")
    table = wenlei.predict(model, tmp_path / "in.jsonl")
    assert table["text", "prediction"].rows() == list(zip(texts, model.predict(texts), strict=True))


@pytest.mark.parametrize("text", ["足球", "足球" * 500])
def test_predict_command_suggests_text_flag_for_text_argument(cli, text):
    assert "give a text with --text" in cli("predict", "model", text).stderr
