import pytest
import samples

from wenlei.io.reader import read_dataset
from wenlei.model_selection.encoder_budget import plan_encoder
from wenlei.training.training_data import TrainingData


def test_plan_encoder_selects_fewer_layers_on_slower_hardware():
    data = TrainingData.from_dataset(read_dataset(samples.generate_single_label_rows(6000)))
    fast, slow, slowest = (plan_encoder(data, flops, 240, frozen=False) for flops in (1e13, 5e10, 1e9))
    assert (fast["encoder"], fast.get("layers")) == ("google-bert/bert-base-chinese", None)
    assert slow["layers"] < 12
    assert slowest is None


@pytest.mark.parametrize("column", ["text", "pair"])
def test_plan_encoder_budgets_for_whole_texts(column):
    def plan_for_length(repeat_count, flops):
        rows = [row | {column: row[column] * repeat_count} for row in samples.generate_pair_rows(60)]
        return plan_encoder(TrainingData.from_dataset(read_dataset(rows, pair_column="pair")), flops, 240, frozen=True)

    # 12 layers on 460 rows of 3,600 characters take 2.8e14 operations, which is 2e12 a second at 60 % efficiency.
    assert "layers" not in plan_for_length(300, 2.6e12)
    assert plan_for_length(300, 1.8e12)["layers"] == 8
    assert "layers" not in plan_for_length(3000, 2.6e13)
    assert plan_for_length(3000, 1.8e13)["layers"] == 8
    assert "long" not in plan_for_length(3000, 1e15)
