import numpy as np
import pytest
from scipy.special import expit, softmax

from wenlei.calibration.out_of_scope import OutOfScopeCalibration, OutOfScopeScorer
from wenlei.protocols import ModelOutput, NoveltySignal
from wenlei.tasks import get_classification_task

SINGLE_LABEL = get_classification_task("single-label")
PRIOR = np.array([0.7, 0.2, 0.1])


def generate_output(row_count, seed, unknown_fractions=None):
    """Return calibrated logits, and targets drawn from them. The novelty is independent of both."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(0, 3, (row_count, len(PRIOR))).astype(np.float32)
    targets = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    novelty = NoveltySignal.allocate(row_count)
    novelty[:, NoveltySignal.UNKNOWN_FRACTION] = (
        generator.beta(2, 10, row_count) if unknown_fractions is None else unknown_fractions
    )
    return ModelOutput(logits, np.ones(row_count, np.bool_), novelty), targets


def fit_rule(output, targets):
    calibration = SINGLE_LABEL.fit_calibration(output, targets, np.ones(len(targets)), PRIOR)
    return SINGLE_LABEL.create_decision_rule(calibration)


def shrink_fully(probabilities, is_multilabel):
    calibration = OutOfScopeCalibration(
        novelty_means=[0, 0, 0],
        novelty_weights=[10, 0, 0],
        margin_weight=1,
        max_margin=1,
        quantiles=[0, 1],
        shrinkage_threshold=1,
    )
    shrunk, signals = probabilities.copy(), np.ones((len(probabilities), len(NoveltySignal)), np.float32)
    output = ModelOutput(np.log(probabilities, dtype=np.float32), np.ones(len(signals), np.bool_), signals)
    OutOfScopeScorer(calibration, is_multilabel, np.zeros(len(PRIOR))).shrink_probabilities(shrunk, output, PRIOR)
    return shrunk


def test_score_is_fraction_of_held_out_rows_with_lower_raw_score():
    held_out, targets = generate_output(2000, seed=0)
    rule, (output, _) = fit_rule(held_out, targets), generate_output(500, seed=1)
    held_out_scores, raw_scores = map(rule.out_of_scope_scorer.compute_raw_scores, (held_out, output))
    expected = (held_out_scores < raw_scores[:, None]).mean(1)
    np.testing.assert_allclose(rule.compute_out_of_scope_scores(output), expected, atol=0.006)


def test_score_is_zero_when_all_held_out_rows_tie():
    output = ModelOutput(np.tile(np.float32([2, 0, 0]), (50, 1)), np.ones(50, np.bool_), NoveltySignal.allocate(50))
    rule = fit_rule(output, np.zeros(50, np.int64))
    assert rule.compute_out_of_scope_scores(output).max() == 0
    assert rule.compute_out_of_scope_scores(output._replace(novelty=output.novelty + 0.5)).min() == 1


def test_shrinkage_preserves_log_loss_when_novel_rows_are_calibrated():
    rule, (output, targets) = fit_rule(*generate_output(5000, seed=0)), generate_output(20_000, seed=1)
    shrunk_loss, original_loss = (
        -np.log(rule.compute_probabilities(variant)[np.arange(len(targets)), targets]).mean()
        for variant in (output, output._replace(novelty=None))
    )
    assert shrunk_loss < original_loss + 0.002


def test_shrinkage_moves_far_novel_row_to_prior():
    rule, (output, _) = fit_rule(*generate_output(5000, seed=0)), generate_output(1, seed=1, unknown_fractions=0.95)
    probabilities = rule.compute_probabilities(output._replace(logits=np.float32([[9, 0, 0]])))
    np.testing.assert_allclose(probabilities[0], PRIOR, atol=0.02)


def test_shrinkage_skips_novel_row_with_ordinary_score():
    held_out, targets = generate_output(50, seed=0, unknown_fractions=0)
    rule = fit_rule(held_out, targets)
    output = ModelOutput(np.float32([[9, 0, 0]]), np.ones(1, np.bool_), np.float32([[0.15, 0, 0]]))
    assert rule.compute_out_of_scope_scores(output)[0] < 0.5
    assert (rule.compute_probabilities(output) == rule.compute_probabilities(output._replace(novelty=None))).all()


def test_shrinkage_preserves_most_probable_class():
    probabilities = softmax(np.random.default_rng(0).normal(0, 3, (1000, 3)), axis=1)
    shrunk = shrink_fully(probabilities, is_multilabel=False)
    assert (shrunk.argmax(1) == probabilities.argmax(1)).all()
    assert shrunk.sum(1) == pytest.approx(1)
    assert shrunk.max() < 0.72


def test_shrinkage_raises_no_multi_label_probability():
    probabilities = expit(np.random.default_rng(0).normal(0, 3, (1000, 3)))
    expected = np.minimum(probabilities, 0.05 * probabilities + 0.95 * PRIOR)
    np.testing.assert_allclose(shrink_fully(probabilities, is_multilabel=True), expected)


def generate_output_with_rare_class(row_count, seed):
    """Class 2 has 3 % of the rows, with lower margins and more unknown features than the other classes."""
    generator = np.random.default_rng(seed)
    targets = generator.choice(3, row_count, p=[0.6, 0.37, 0.03])
    logits = generator.normal(0, 0.5, (row_count, 3)).astype(np.float32)
    logits[np.arange(row_count), targets] += np.where(targets == 2, 3, 6)
    novelty = NoveltySignal.allocate(row_count)
    novelty[:, NoveltySignal.UNKNOWN_FRACTION] = generator.beta(2, 10, row_count) + 0.3 * (targets == 2)
    return ModelOutput(logits, np.ones(row_count, np.bool_), novelty), targets


def test_score_rejects_rare_class_at_ordinary_rate():
    rule = fit_rule(*generate_output_with_rare_class(2000, seed=0))
    output, targets = generate_output_with_rare_class(20_000, seed=1)
    is_rejected = rule.compute_out_of_scope_scores(output) > 0.95
    assert is_rejected[targets == 2].mean() < 0.12
    assert is_rejected.mean() == pytest.approx(0.05, abs=0.015)
