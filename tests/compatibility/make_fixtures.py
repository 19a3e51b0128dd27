"""Save the tiny models that every later release must open with the same results.

PYTHONPATH=tests/helpers python tests/compatibility/make_fixtures.py [NAME ...]

A fixture that exists is never overwritten: it represents the models that users have saved. When the format
version increases, this script adds a new set of fixtures.
"""

import sys
import tempfile
from contextlib import chdir
from functools import cache

import samples
from paths import MODEL_FIXTURES_DIRECTORY

import wenlei
from wenlei.inference.manifest import FORMAT_VERSION
from wenlei.registry import MODELS, get_model_spec

FIXTURE_NAMES = [*MODELS, "multi-label", "pair", "entities", "answers", "ensemble", "hierarchy", "corrections"]
TEXTS = [
    *samples.get_column(samples.generate_single_label_rows(3, seed=7)),
    "ＮＢＡ總決賽 Game 7! 足球冠军。The bank's 股票涨停了……😀\n芯片？",
    "今天央行据说利率。" * 8,
    "",
]
#: Each model gets the keys that its settings class defines.
SMALL_SETTINGS = dict.fromkeys(["width", "embedding", "hidden", "sentence_hidden", "filters", "projection"], 8)
SMALL_SETTINGS |= {"max_features": 300, "epochs": 3, "max_length": 64}


def find_topic_words(rows):
    """Yield each text, the offset of its first topic word, and its topic."""
    for row in rows:
        words = samples.TOPICS["zh"][row["label"]]
        start = min(row["text"].index(word) for word in words if word in row["text"])
        yield row["text"], start, row["label"]


def train_fixture(name, get_encoder):
    rows, read_options = samples.generate_single_label_rows(60), {}
    if name == "ensemble":
        return wenlei.combine(
            [train_fixture("ngram", get_encoder), train_fixture("fasttext", get_encoder)],
            dev=samples.generate_single_label_rows(60, seed=1),
        )
    if name == "corrections":
        return wenlei.train([{"text": TEXTS[0], "label": "科技"}], start_from=train_fixture("ngram", get_encoder))
    if name == "hierarchy":
        rows = [row | {"parent": "文体" if row["label"] == "体育" else "产业"} for row in rows]
        read_options = {"label_column": ["parent", "label"]}
    elif name == "multi-label":
        rows = samples.generate_multi_label_rows(60)
    elif name == "pair":
        rows, read_options = samples.generate_pair_rows(60), {"pair_column": "pair"}
    elif name == "entities":
        rows = [
            {"text": text, "entities": [{"start": start, "end": start + 2, "label": topic}]}
            for text, start, topic in find_topic_words(rows)
        ]
    elif name == "answers":
        rows = [
            {"context": text, "question": topic, "answers": [{"text": text[start : start + 2], "answer_start": start}]}
            for text, start, topic in find_topic_words(rows)
        ]
    model = name if name in MODELS else "ngram" if name in ("multi-label", "hierarchy") else "bert"
    setting_names = get_model_spec(model).load_settings_class().model_fields
    settings = {key: value for key, value in SMALL_SETTINGS.items() if key in setting_names}
    if "encoder" in setting_names:
        settings["encoder"] = get_encoder()
    return wenlei.train(rows, model=model, **settings, **read_options)


def main(names):
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        chdir(temporary_directory),
    ):  # A model stores its encoder's path.

        @cache
        def get_encoder():
            from encoders import create_tiny_encoder

            return create_tiny_encoder("tiny-encoder")

        for name in names or FIXTURE_NAMES:
            if not (model_directory := MODEL_FIXTURES_DIRECTORY / f"{FORMAT_VERSION}-{name}").exists():
                train_fixture(name, get_encoder).save(model_directory)
                model = wenlei.load(model_directory)
                pairs = TEXTS[1:] + TEXTS[:1] if model.manifest.pairs else None
                top = len(model.classes_) if model.manifest.calibration else None
                rows = wenlei.predict(model, list(zip(TEXTS, pairs, strict=True)) if pairs else TEXTS, top=top)
                rows.write_ndjson(model_directory / "expected.jsonl")


if __name__ == "__main__":
    main(sys.argv[1:])
