"""JSON layouts of annotation tools and published data sets."""

import json

import pytest

from wenlei.data.dataset import Span
from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset

RASA_EXAMPLES = [
    {"text": "water the fern", "intent": "garden", "entities": [{"start": 10, "end": 14, "entity": "plant"}]},
    {"text": "the cake sank", "intent": "baking", "entities": []},
]


@pytest.fixture
def write_json(tmp_path):
    def write_documents(*documents, name="data.json"):
        path = tmp_path / name
        path.write_text("\n".join(map(json.dumps, documents)))
        return path

    return write_documents


@pytest.mark.parametrize(
    "document",
    [RASA_EXAMPLES, {"rasa_nlu_data": {"regex_features": [{"name": "zip"}], "common_examples": RASA_EXAMPLES}}],
)
def test_rasa_label_is_intent_unless_entities_are_chosen(write_json, document):
    path = write_json(document)
    assert read_dataset(path).labels == ["garden", "baking"]
    assert read_dataset(path, label_column="entities").labels == [[Span(10, 14, "plant")], []]


@pytest.mark.parametrize("name", ["intents.yml", "intents.txt"])
def test_yaml_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text('version: "3.1"\nnlu:\n- intent: garden\n  examples: |\n    - water the fern\n')
    with pytest.raises(WenleiError, match="is YAML"):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize(
    "make_split",
    [
        lambda text: [[text, "a"], [text, "b"]],
        lambda text: [{"text": text, "label": "a"}, {"text": text, "label": "b"}],
        lambda text: {"text": [text, text], "label": ["a", "b"]},
    ],
)
def test_splits_are_named_and_chosen(write_json, make_split):
    path = write_json({"version": 1, "val": make_split("first"), "train": make_split("second")})
    with pytest.raises(WenleiError, match=r"splits: 'val', 'train'.*`sheet='train'`"):
        read_dataset(path)
    with pytest.raises(WenleiError, match="no split 'test'"):
        read_dataset(path, sheet="test")
    assert read_dataset(path, sheet="train").texts == ["second"] * 2
    assert read_dataset(path, sheet=1).texts == ["first"] * 2


def test_dict_of_columns_is_not_read_as_splits(write_json):
    assert read_dataset(write_json({"text": ["x", "y"], "label": [["a"], ["b"]], "train": [1, 0]})).labels == [
        ["a"],
        ["b"],
    ]


def test_token_lists_are_joined_without_changing_table(write_json):
    rows = [
        {"doc_token": ["water", "the", "fern"], "doc_label": "garden", "doc_topic": []},
        {"doc_token": ["蛋糕", "塌", "了", "QAQ"], "doc_label": "baking", "doc_topic": []},
    ]
    data = read_dataset(write_json(*rows, name="data.jsonl"))
    assert (data.texts, data.labels) == (["water the fern", "蛋糕塌了QAQ"], ["garden", "baking"])
    assert data.table["doc_token"].to_list() == [row["doc_token"] for row in rows]


def test_tag_for_each_token_is_refused():
    with pytest.raises(WenleiError, match="one tag for each token"):
        read_dataset([{"tokens": ["Ann", "left"], "ner_tags": [1, 0]}, {"tokens": ["Go"], "ner_tags": [0]}])


@pytest.mark.parametrize("end_offset", [0, 1])
def test_mention_dicts_are_entities(write_json, end_offset):
    rows = [
        {"text": "小禾住青石镇", "label": {"name": {"小禾": [[0, 1 + end_offset]]}}},
        {"text": "青石镇", "label": {"place": {"青石镇": [[0, 2 + end_offset]]}}},
        {"text": "没有", "label": {}},
    ]
    data = read_dataset(write_json(*rows, name="data.jsonl"))
    assert (data.task, data.labels) == ("entities", [[Span(0, 2, "name")], [Span(0, 3, "place")], []])


def test_mention_at_wrong_offsets_is_refused():
    with pytest.raises(WenleiError, match=r"row 1: the entity '小禾' is not at the offsets \[2, 3\]"):
        read_dataset([{"text": "小禾住青石镇", "label": {"name": {"小禾": [[2, 3]]}}}])


@pytest.mark.parametrize("counts", [(2, 3), (12, 12)])
def test_texts_under_class_keys_are_rows(write_file, counts):
    document = {
        label: [f"about {label} {index}" for index in range(count)]
        for label, count in zip(["garden", "baking"], counts, strict=True)
    }
    dataset = read_dataset(write_file(json.dumps(document), "data.json"))
    assert dataset.texts == document["garden"] + document["baking"]
    assert dataset.labels == ["garden"] * counts[0] + ["baking"] * counts[1]


def test_columns_under_unknown_keys_are_not_classes(write_file):
    document = {"x": [f"some text {index}" for index in range(12)], "y": ["a", "b"] * 6}
    assert read_dataset(write_file(json.dumps(document), "data.json")).labels == document["y"]


def test_text_and_label_columns_of_unequal_length_are_refused(write_file):
    with pytest.raises(WenleiError, match="equal length"):
        read_dataset(write_file('{"text": ["x", "y"], "label": ["a"]}', "data.json"))
