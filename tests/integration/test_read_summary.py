"""The summary that commands print for each source."""

import json

import pytest

import wenlei

ROWS = [(f"第{index}场足球比赛结束", "体育") for index in range(20)] + [
    (f"股票上涨{index}点", "财经") for index in range(10)
]


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "news.csv"
    path.write_text("\n".join(["标题;类别", *map(";".join, ROWS)]), encoding="gb18030")
    return path


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "news"
    wenlei.train(ROWS, model="ngram").save(directory)
    return directory


def get_summaries(result):
    return [line for line in result.stderr.splitlines() if line.startswith("Read ")]


def test_train_prints_one_summary_to_stderr(cli, data_path, tmp_path):
    result = cli("train", data_path, "-o", tmp_path / "model", "--model", "ngram", "--json")
    assert result.json["task"] == "single-label"
    assert get_summaries(result) == [
        f"Read 30 row(s) from {data_path}: delimited text, gb18030, separator ';'; "
        "text column '标题', label column '类别'; single-label, 2 class(es) ('体育' 20, '财经' 10)."
    ]


def test_predict_prints_one_summary_for_many_batches(cli, model_directory, data_path, monkeypatch):
    monkeypatch.setattr("wenlei.io.streams.BLOCK_BYTES", 256)
    result = cli("predict", model_directory, data_path, "--json")
    assert [json.loads(line)["标题"] for line in result.stdout.splitlines()] == [text for text, _ in ROWS]
    assert get_summaries(result) == [
        f"Read 30 row(s) from {data_path}: delimited text, gb18030, separator ';'; text column '标题'."
    ]


def test_model_directory_as_data_is_refused(cli, model_directory):
    result = cli("predict", model_directory, model_directory)
    assert (result.status, result.stdout) == (2, "")
    assert f"{model_directory} is a model directory" in result.stderr


def test_repeated_weight_column_is_refused(cli, data_path, tmp_path):
    result = cli("train", data_path, "-o", tmp_path / "model", "--weight-column", "标题", "--weight-column", "类别")
    assert result.status == 2
    assert "--weight-column takes one column" in result.stderr
