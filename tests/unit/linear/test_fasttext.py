import random

import pytest
from samples import generate_single_label_rows, get_column

import wenlei


def append_random_words(rows, word_count):
    rng = random.Random(0)
    return [row | {"text": " ".join([row["text"], *map(str, rng.choices(range(3000), k=word_count))])} for row in rows]


def test_fasttext_learns_long_texts_in_few_epochs():
    rows, dev = (
        append_random_words(generate_single_label_rows(1500, "en"), 300),
        append_random_words(generate_single_label_rows(90, "en", 1), 300),
    )
    model = wenlei.train(rows, model="fasttext", dev=dev, epochs=5, subwords=False, ngrams=1)
    assert model.manifest.settings["learning_rate"] > 2
    assert model.predict(get_column(dev)) == get_column(dev, "label")


def test_fasttext_reports_divergence():
    with pytest.raises(wenlei.WenleiError, match="diverged at learning_rate=10000"):
        wenlei.train(generate_single_label_rows(), model="fasttext", learning_rate=10_000)


@pytest.mark.parametrize("learning_rate", [5, 10])
def test_fasttext_lowers_learning_rate_after_divergence(learning_rate):
    model = wenlei.train(generate_single_label_rows(), model="fasttext", learning_rate=learning_rate)
    assert model.manifest.scores["accuracy"] > 0.95
