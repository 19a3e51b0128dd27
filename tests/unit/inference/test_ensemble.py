import numpy as np
import samples

import wenlei
from wenlei.inference.ensemble import (
    CascadeStage,
    EnsemblePredictor,
    build_ensemble_artifact,
    compute_aligned_log_probabilities,
    compute_confidence,
    select_exit_stage,
)


def test_select_exit_stage_returns_first_confident_stage_with_known_features():
    confidence = np.array([[0.9, 0.5, 0.9, 0.5], [0.9, 0.9, 0.9, 0.5], [0.1, 0.1, 0.1, 0.1]])
    has_known_features = np.array([[True, True, False, False]] + [[True, True, True, False]] * 2)
    assert select_exit_stage(confidence, np.array([0.9, 0.8, 0.0]), has_known_features).tolist() == [0, 1, 1, 2]


def test_cascade_routes_texts_as_select_exit_stage_does(model):
    members = [model, wenlei.train(samples.generate_single_label_rows(language="zh", seed=2), model="ngram")]
    texts = ["😀", "足球", "足球股票", *samples.get_column(samples.generate_single_label_rows(10, seed=3))]
    outputs = [compute_aligned_log_probabilities(one, one.compute_logits(texts), model.classes_) for one in members]
    confidence = np.array([compute_confidence(output.logits) for output in outputs])
    has_known_features = np.logical_or.accumulate([output.has_known_features for output in outputs])
    for threshold in (0.0, 0.9):
        stages = [CascadeStage([1.0], threshold), CascadeStage([0.0, 1.0])]
        _, actual = EnsemblePredictor(build_ensemble_artifact(members, model.classes_, stages)).route_texts(texts, None)
        expected = select_exit_stage(confidence, np.array([threshold, 0.0]), has_known_features)
        assert set(expected) == {0, 1}
        np.testing.assert_array_equal(actual, expected)
