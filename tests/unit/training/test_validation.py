import pytest
import samples

from wenlei import WenleiError
from wenlei.io.reader import read_dataset
from wenlei.registry import MODELS
from wenlei.settings import Settings
from wenlei.training.training_data import TrainingData
from wenlei.training.validation import ValidationStrategy, plan_validation


@pytest.mark.parametrize(
    ("model_name", "row_count", "has_dev", "expected_strategy", "expected_training_row_count"),
    [
        ("ngram", 90, True, ValidationStrategy.HOLDOUT, 90),
        ("ngram", 90, False, ValidationStrategy.CROSS_VALIDATION, 90),
        ("textcnn", 90, False, ValidationStrategy.HOLDOUT, 81),
        ("ngram", 3, False, ValidationStrategy.NONE, 3),
        ("textcnn", 3, False, ValidationStrategy.NONE, 3),
    ],
)
def test_plan_validation_selects_strategy(
    model_name, row_count, has_dev, expected_strategy, expected_training_row_count
):
    dev = read_dataset(samples.generate_single_label_rows(30, seed=1)) if has_dev else None
    data = TrainingData.from_dataset(read_dataset(samples.generate_single_label_rows(row_count)), dev)
    plan = plan_validation(data, MODELS[model_name], Settings())
    assert (plan.strategy, len(plan.data.train)) == (expected_strategy, expected_training_row_count)


def test_plan_validation_rejects_min_precision_without_validation_rows():
    data = TrainingData.from_dataset(read_dataset(samples.generate_single_label_rows(3)))
    with pytest.raises(WenleiError, match=r"min_precision=0\.9 requires validation data, but none of the 3"):
        plan_validation(data, MODELS["ngram"], Settings(min_precision=0.9))
