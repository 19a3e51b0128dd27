"""A model of several text columns takes records wherever it takes texts."""

import numpy as np
import pytest
import samples
from fastapi.testclient import TestClient

import wenlei
from wenlei.server import create_app

ROWS = [
    {"title": row["text"][:4], "body": row["text"][4:], "label": row["label"]}
    for row in samples.generate_single_label_rows()
]
RECORDS = [
    {"id": 1, "body": "央行利率", "title": "今天足球"},
    {"title": "芯片", "body": None},
    {"body": "联赛冠军"},
    {"title": "", "body": "基金 2024"},
]


@pytest.fixture(scope="module")
def model():
    return wenlei.train(ROWS, "ngram", text_column=["title", "body"])


@pytest.fixture(scope="module")
def expected(model):
    return wenlei.predict(model, RECORDS)


def test_model_predicts_records_like_table_rows(model, expected):
    assert model.predict(RECORDS) == expected["prediction"].to_list()
    np.testing.assert_allclose(model.predict_proba(RECORDS).max(1), expected["score"])
    assert model.predict(RECORDS[1]) == ["科技"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"title": "足球", "bdy": "冠军"}, "Row 2 lacks the key 'body'"),
        ({}, "Row 2 lacks the key 'title'"),
        ({"title": "足球", "body": ["冠军"]}, "Row 2 is a list"),
    ],
)
def test_invalid_record_is_rejected_with_its_row_number(model, record, message):
    with pytest.raises(wenlei.WenleiError, match=message):
        model.predict([RECORDS[0], record])
    response = TestClient(create_app(model)).post("/predict", json={"texts": [RECORDS[0], record]})
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_server_predicts_records_and_joined_texts(model, expected):
    response = TestClient(create_app(model)).post("/predict", json={"texts": [*RECORDS, "今天足球\n央行利率"]})
    scores = samples.get_column(response.json()["predictions"], "score")
    assert scores == pytest.approx([*expected["score"], expected["score"][0]])


def test_spark_udf_predicts_struct_with_thresholds(model, spark):
    from pyspark.sql.functions import struct

    frame = spark.createDataFrame([(ROWS[0]["title"], ROWS[0]["body"]), ("qwe", "123")], "title string, body string")
    predict = wenlei.spark_udf(model, score=True, max_out_of_scope=0.999)
    results = [row[0] for row in frame.select(predict(struct("title", "body"))).collect()]
    assert [result.prediction for result in results] == [ROWS[0]["label"], None]
    assert results[1].out_of_scope == 1
