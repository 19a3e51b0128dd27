import numpy as np
from samples import generate_single_label_rows

import wenlei
from wenlei.inference.explanation import compute_occlusion_attribution


def test_occlusion_weights_words_that_change_score():
    text = "the room was clean but noisy"
    attribution = compute_occlusion_attribution(
        text, lambda variants: np.array([2 * ("clean" in variant) - ("noisy" in variant) for variant in variants])
    )
    weights = {
        text[start:end]: weight for (start, end), weight in zip(attribution.spans, attribution.weights, strict=True)
    }
    assert weights == {"the": 0, "room": 0, "was": 0, "clean": 2, "but": 0, "noisy": -1}


def test_occlusion_limits_span_count_for_long_text():
    attribution = compute_occlusion_attribution(
        "word " * 5000, lambda variants: np.array([len(variant) for variant in variants])
    )
    assert len(attribution.spans) <= 48
    assert (attribution.spans[0, 0], attribution.spans[-1, 1]) == (0, 24_999)


def test_occlusion_counts_pair_length_against_its_character_budget():
    attribution = compute_occlusion_attribution(
        "word " * 100, lambda variants: np.zeros(len(variants)), pair_length=200_000
    )
    assert len(attribution.spans) == 6


def test_explanation_offsets_survive_stripping_and_normalization():
    model = wenlei.train(generate_single_label_rows(language="en"), model="ngram", strip=r"\[.*?\]")
    text = "  [bank loan] … ½ ＦＯＯＴＢＡＬＬ today"
    explanation = model.explain(text)
    assert explanation["label"] == "sport"
    assert [span["text"] for span in explanation["spans"]] == ["…", "½", "ＦＯＯＴＢＡＬＬ", "today"]
    assert max(explanation["spans"], key=lambda span: span["weight"])["start"] == text.index("Ｆ")
    assert model.explain("")["spans"] == []
