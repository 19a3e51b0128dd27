import logging
import random
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from samples import (
    TOPICS,
    generate_multi_label_rows,
    generate_pair_rows,
    generate_single_label_rows,
    get_column,
    write_jsonl,
)

import wenlei
from wenlei import WenleiError
from wenlei.io.reader import read_dataset
from wenlei.linear import training
from wenlei.linear.svm import NgramSVM
from wenlei.training.augmented_data import build_training_data, find_label_changing_augmentations
from wenlei.training.fit import fit_model, parse_model_settings, predict_out_of_fold
from wenlei.training.fit_requests import AugmentedExamples
from wenlei.training.training_data import TrainingData

DEFAULT_SETTINGS = parse_model_settings("ngram", {})


def build_random_rows(rows=300):
    """Random words with random labels: any score above chance comes from a leak."""
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfghklmprstvwxz", k=6)) for _ in range(5000)]
    return [{"text": " ".join(rng.sample(words, 10)), "label": "ab"[row % 2]} for row in range(rows)]


@pytest.fixture
def fit_requests(monkeypatch):
    """Record the requests passed to ``fit_linear_model``."""
    requests, fit_linear_model = [], training.fit_linear_model
    monkeypatch.setattr(
        training,
        "fit_linear_model",
        lambda model, request: requests.append(request) or fit_linear_model(model, request),
    )
    return requests


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.xlsx"])
def test_augment_writes_each_row_followed_by_its_copies(cli, tmp_path, name):
    rows = [{"id": f"00{row_number}", **row} for row_number, row in enumerate(generate_single_label_rows(60), 1)]
    summary = cli("augment", write_jsonl(tmp_path / "in.jsonl", rows), "-o", tmp_path / name, "--json").json
    data = read_dataset(tmp_path / name)
    assert (data.columns.text, data.columns.label) == (("text",), "label")
    written = data.table.to_dicts()
    assert summary["rows"] == 60
    assert summary["copies"] + sum(summary["dropped"].values()) == 240
    assert len(written) == 60 + summary["copies"] == len(set(data.texts))
    assert [{key: row[key] for key in rows[0]} for row in written if not row["edit_id"]] == rows
    for row in written:
        parent = rows[int(row["parent_row"]) - 1]
        assert (row["id"], row["label"]) == (parent["id"], parent["label"])
    assert get_column(written, "id") == sorted(get_column(written, "id"), key=int)


def test_provenance_columns_are_not_detected_as_label(tmp_path):
    lines = [f"{row['text']}\t{row['label']}\n" for row in generate_single_label_rows(30)]
    (tmp_path / "in.txt").write_text("".join(lines), encoding="utf-8")
    wenlei.augment(tmp_path / "in.txt", tmp_path / "out.csv")
    assert set(read_dataset(tmp_path / "out.csv").labels) == set(TOPICS["zh"])


def test_augment_is_deterministic_for_seed():
    tables = [wenlei.augment(generate_single_label_rows(30), seed=seed).table for seed in (1, 1, 2)]
    assert [tables[0].equals(other) for other in tables[1:]] == [True, False]


def test_augment_splits_edits_back_into_text_columns():
    rows = [
        {"title": "red car", "body": "line one\nline two", "label": "a"},
        {"title": None, "body": "blue van", "label": "b"},
        {"title": "old bus", "body": "", "label": "b"},
    ]
    table = wenlei.augment(rows, edits="width", copies=1, text_column=["title", "body"]).table
    assert table.drop_nulls("edit_id").select("title", "body").rows() == [
        ("ｒｅｄ ｃａｒ", "ｌｉｎｅ ｏｎｅ\nｌｉｎｅ ｔｗｏ"),
        (None, "ｂｌｕｅ ｖａｎ"),
        ("ｏｌｄ ｂｕｓ", ""),
    ]


def test_augment_preserves_pairs_and_multiple_labels():
    table = wenlei.augment(generate_pair_rows(30), pair_column="pair").table
    assert (len(table) > 120, table.select("parent_row", "pair", "label").n_unique()) == (True, 30)
    table = wenlei.augment(generate_multi_label_rows(60)).table
    assert (len(table) > 240, table.select("parent_row", "label").n_unique()) == (True, 60)


def test_augment_drops_duplicates_of_validation_and_training_rows():
    rows = [{"text": "red green blue", "label": "a"}, {"text": "red green", "label": "b"}]
    result = wenlei.augment(rows, edits="delete", copies=50, dev=[{"text": "Green, blue!", "label": "b"}])
    assert sorted(result.table.drop_nulls()["text"]) == ["green", "red", "red blue"]
    assert result.dropped == {"repeated": 2, "doubtful": 0}


def test_inapplicable_edit_generates_no_copies():
    assert wenlei.augment(generate_single_label_rows(30), edits="case").to_dict()["copies"] == 0
    assert wenlei.train(generate_single_label_rows(30), model="ngram", augment="case").manifest.scores["accuracy"] > 0.9


@pytest.mark.parametrize("build_rows", [generate_single_label_rows, generate_multi_label_rows])
def test_filter_drops_label_changing_copies(build_rows):
    rows = build_rows(150)
    training_data, words = (
        TrainingData.from_dataset(read_dataset(rows)),
        [word for topic in TOPICS["zh"].values() for word in topic],
    )
    next_topic = dict(zip(words, words[6:] + words[:6], strict=True))
    topic_swapped_texts = [re.sub("|".join(words), lambda word: next_topic[word[0]], text) for text in get_column(rows)]
    texts = topic_swapped_texts + [f"嗯{text}！" for text in get_column(rows)]
    dropped = find_label_changing_augmentations(
        training_data, AugmentedExamples(texts, np.tile(np.arange(150), 2), [""] * 300), DEFAULT_SETTINGS
    )
    assert dropped[:150].mean() > 0.95
    assert dropped[150:].mean() < 0.02


def test_filter_keeps_copy_of_misclassified_parent():
    rows = generate_single_label_rows(150)
    rows[0]["label"] = rows[1]["label"]
    assert not find_label_changing_augmentations(
        TrainingData.from_dataset(read_dataset(rows)),
        AugmentedExamples([rows[0]["text"] + "！"], np.array([0]), [""]),
        DEFAULT_SETTINGS,
    )[0]


@pytest.mark.parametrize("name", ["ngram", "fasttext"])
def test_augmentation_does_not_leak_into_validation_score(name):
    model = wenlei.train(build_random_rows(), model=name, augment=True, augment_clean=False, augment_check=False)
    assert (model.manifest.training_rows, model.manifest.held_out_rows) == (300, 300)
    assert model.manifest.scores["accuracy"] < 0.6


def test_augmentation_does_not_leak_into_out_of_fold_probabilities(fit_requests):
    training_data = TrainingData.from_dataset(read_dataset(build_random_rows()))
    probabilities = predict_out_of_fold(
        training_data, "ngram", parse_model_settings("ngram", {"augment": "delete", "augment_clean": False})
    )
    assert len(fit_requests[0].train) > 1200
    assert (probabilities.argmax(1) == training_data.train.targets).mean() < 0.6


def test_augmentation_does_not_change_validation_set(fit_requests):
    dev = generate_single_label_rows(30, seed=1)
    wenlei.train(
        generate_single_label_rows(), model="ngram", dev=dev, augment="filler", augment_copies=2, augment_clean=False
    )
    assert [len(request.train) for request in fit_requests] == [pytest.approx(360, abs=3), 120]
    assert [request.dev.texts for request in fit_requests] == [get_column(dev)] * 2


def test_network_augmentation_excludes_validation_rows(monkeypatch):
    pytest.importorskip("torch")
    from wenlei.neural.training import fit as neural

    requests = []
    monkeypatch.setattr(
        neural,
        "fit_network",
        lambda model, request: (
            requests.append(request) or training.fit_linear_model(NgramSVM, to_linear_request(request))
        ),
    )

    def to_linear_request(request):
        return replace(request, model_name="ngram", settings=DEFAULT_SETTINGS)

    wenlei.train(build_random_rows(), model="dpcnn", augment=True, augment_clean=False)
    assert [(len(request.train), len(request.dev)) for request in requests] == [(1350, 30), (270, 30)]
    validation_word_sets = [set(text.split()) for text in requests[0].dev.texts]
    assert max(len(words & set(text.split())) for words in validation_word_sets for text in requests[0].train.texts) < 4


@pytest.mark.parametrize("use_holdout", [False, True])
def test_augmented_file_rows_are_used_only_for_training(tmp_path, fit_requests, use_holdout):
    wenlei.augment(build_random_rows(), tmp_path / "more.csv", clean=False)
    data = read_dataset(tmp_path / "more.csv")
    training_data = build_training_data(data.take(np.random.default_rng(0).permutation(len(data))))
    model = fit_model(
        training_data.ensure_validation_set(0) if use_holdout else training_data, "ngram", DEFAULT_SETTINGS
    )
    assert len(fit_requests[0].train) == (1350 if use_holdout else 1500)
    assert model.manifest.held_out_rows == (30 if use_holdout else 300)
    assert model.manifest.scores["accuracy"] < (0.8 if use_holdout else 0.6)


def test_train_command_validates_only_on_original_rows(cli, tmp_path):
    cli("augment", write_jsonl(tmp_path / "in.jsonl", build_random_rows()), "-o", tmp_path / "more.csv", "--no-clean")
    summary = cli("train", tmp_path / "more.csv", "-o", tmp_path / "model", "--model", "ngram", "--json").json
    assert (summary["held_out_rows"], summary["accuracy"] < 0.6) == (300, True)


def test_augmented_rows_resolve_parents_in_concatenated_or_truncated_files(caplog):
    first, second = (
        wenlei.augment(generate_single_label_rows(9, seed=seed), edits="punctuation").table for seed in (0, 1)
    )
    training_data = build_training_data(read_dataset(pl.concat([first, second])))
    assert len(set(training_data.augmentations.parent_fingerprints)) == 18
    build_training_data(read_dataset(first[1:]))
    assert "4 augmented row(s) whose parent is not in the file" in caplog.text


def test_train_logs_effect_of_augmentation_on_score(caplog):
    def build_rows(seed):
        """A question mark determines the label, so removing it produces a mislabeled copy."""
        texts = get_column(generate_single_label_rows(200, "en", seed))
        return [{"text": text + "?" * (row % 2), "label": row % 2} for row, text in enumerate(texts)]

    caplog.set_level(logging.INFO)
    model = wenlei.train(build_rows(0), model="ngram", dev=build_rows(1), augment="no-punctuation", augment_clean=False)
    score = model.manifest.scores["accuracy"]
    assert f"Augmentation lowered the accuracy on 200 held-out rows from 100.00% to {score:.2%}" in caplog.text
    caplog.clear()
    wenlei.train(generate_single_label_rows(), model="ngram", augment=True)
    assert "lowered" not in caplog.text
    assert "Augmentation changed" in caplog.text


def test_recipe_reproduces_augmented_model(cli, tmp_path):
    data, words = write_jsonl(tmp_path / "in.jsonl", generate_single_label_rows()), tmp_path / "words.txt"
    words.write_text("足球 篮球\n", encoding="utf-8")
    settings = ["--set", "augment=synonym,filler", "--set", f"thesaurus={words}"]
    assert cli("train", data, "-o", tmp_path / "model", "--model", "ngram", *settings).status == 0
    models = wenlei.load(tmp_path / "model"), wenlei.train(data, config=tmp_path / "model" / "recipe.toml")
    np.testing.assert_array_equal(*(model.predict_proba(["篮球", "股票"]) for model in models))


def test_augment_rejects_invalid_input(tmp_path):
    data = write_jsonl(tmp_path / "in.jsonl", generate_single_label_rows(30))
    entities = replace(read_dataset(generate_single_label_rows(30)), task="entities")
    for arguments, options, message in [
        ((data, data), {}, "also the input"),
        ((wenlei.augment(data).table,), {}, "already contains augmented rows"),
        (([row | {"parent_row": 1} for row in generate_single_label_rows(30)],), {}, "Rename it"),
        ((entities,), {}, "offsets"),
        ((data,), {"copies": 0}, "greater than or equal to 1"),
    ]:
        with pytest.raises(WenleiError, match=message):
            wenlei.augment(*arguments, **options)
    with pytest.raises(WenleiError, match="Did you mean 'delete'"):
        wenlei.train(data, model="ngram", augment="delet")
