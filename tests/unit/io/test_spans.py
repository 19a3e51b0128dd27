"""Entities and answers."""

import json

import pytest

from wenlei.data.dataset import Span
from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset


def get_entities(dataset):
    assert dataset.task == "entities"
    rows = zip(dataset.texts, dataset.labels, strict=True)
    return [(text, [(text[start:end], label) for start, end, label in spans]) for text, spans in rows]


@pytest.mark.parametrize("entity", [{"start": 2, "end": 4, "label": "PER"}, [2, 4, "PER"]])
def test_entity_is_parsed_from_dict_or_list(write_file, entity):
    rows = [{"text": "无", "entities": []}, {"text": "  张三 在", "entities": [entity]}]
    dataset = read_dataset(write_file("\n".join(map(json.dumps, rows)), "a.jsonl"))
    assert get_entities(dataset) == [("无", []), ("  张三 在", [("张三", "PER")])]


@pytest.mark.parametrize("entity", [{"start": 1, "end": 9, "label": "X"}, {"start": 0, "label": "X"}])
def test_invalid_entity_is_refused_with_row_number(entity):
    with pytest.raises(WenleiError, match="row 2"):
        read_dataset([{"text": "a", "entities": []}, {"text": "abc", "entities": [entity]}])


@pytest.mark.parametrize(("name", "indent"), [("a.json", None), ("a.json", 1), ("a", None)])
def test_squad_answer_offsets_are_corrected(write_file, caplog, name, indent):
    def build_question(text, *answers):
        return {
            "id": text,
            "question": text,
            "answers": [{"text": answer, "answer_start": start} for answer, start in answers],
        }

    passage = "北京很大，北京建于1045年"
    questions = [
        build_question("right", ("北京", 0), ("很大", 2)),
        build_question("shifted", ("北京", 4), ("很大。", -1), (1045, 9)),
        build_question("absent", ("上海", 0)),
        build_question("unanswerable") | {"is_impossible": True},
    ]
    squad = {"version": "v2.0", "data": [{"title": "城市", "paragraphs": [{"context": passage, "qas": questions}]}]}
    path = write_file(json.dumps(squad, indent=indent), name)
    dataset = read_dataset(path)
    assert (dataset.task, dataset.texts, dataset.pairs) == (
        "answers",
        [passage] * 3,
        ["right", "shifted", "unanswerable"],
    )
    assert dataset.labels == [[Span(0, 2), Span(2, 4)], [Span(5, 7), Span(2, 4), Span(9, 13)], []]
    assert "corrected 2 answer" in caplog.text
    assert "skipped 1 answer" in caplog.text
    assert read_dataset(path, labeled=False).pairs == ["right", "shifted", "absent", "unanswerable"]


def test_hugging_face_answers_are_parsed():
    row = {"context": "in Paris", "question": "where?", "answers": {"text": ["Paris"], "answer_start": [3]}}
    assert read_dataset([row]).labels == [[Span(3, 8)]]
