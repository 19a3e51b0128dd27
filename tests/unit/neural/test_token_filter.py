import numpy as np
import pytest
import samples

import wenlei

ROWS = samples.generate_single_label_rows(100)


@pytest.fixture(scope="module")
def model():
    return wenlei.train(ROWS, "textcnn", epochs=1)


def test_fillers_and_rare_punctuation_do_not_change_probabilities(model):
    expected, *variants = model.predict_proba(["足球基金", "说实话，足球基金", "足球基金啊～😀欸", "足球…基金"])
    np.testing.assert_allclose(variants, [expected] * 3, atol=1e-6)


def test_function_word_inside_known_word_is_kept(model):
    assert model.predictor.pipeline.token_encoder(["足球冠军关于", "足球冠军于"]).lengths.tolist() == [6, 4]


def test_text_of_only_function_words_is_classified():
    texts_by_label = {
        "肯定": ["是", "是的", "对", "嗯", "可以", "知道了"],
        "招呼": ["hi", "hello", "hey", "喂", "嗨", "哈"],
    }
    rows = [{"text": text, "label": label} for label, texts in texts_by_label.items() for text in texts]
    model = wenlei.train(
        ROWS + rows * 3, "textcnn", dev=samples.generate_single_label_rows(30, seed=1), epochs=20, patience=10
    )
    assert model.predict(samples.get_column(rows)).count("肯定") == 6


@pytest.mark.parametrize("suffixes", [("？", "。"), ("呢", "啊")])
def test_punctuation_or_particle_that_determines_label_is_kept(suffixes):
    rows = [{"text": row["text"] * 40 + suffixes[index % 2], "label": index % 2} for index, row in enumerate(ROWS[:60])]
    model = wenlei.train(rows, "textcnn", epochs=12)
    assert model.predict([ROWS[-1]["text"] + suffix for suffix in suffixes]) == [0, 1]
