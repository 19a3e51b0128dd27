import numpy as np
import pytest
import torch

from wenlei.neural.architectures.encoder_settings import BertSettings
from wenlei.neural.architectures.pooling import Pooling


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pooling": "cls"}, [-3]),
        ({"pooling": "mean"}, [-6]),
        ({"pooling": "max"}, [-3]),
        ({"pooling": "mean", "pool_layers": (1, -1)}, [-4, -6]),
        ({"pooling": "mean", "pool_layers": (0, -1), "layer_mix": "mean"}, [-4]),
        ({"pooling": "mean", "pool_layers": (0, -1), "layer_mix": "learned"}, [-4]),
        ({"pooling": "mean", "pool_layers": (0, -1), "layer_mix": "max"}, [-2]),
        ({"pooling": "pooler"}, [np.tanh(-0.3)]),
        ({"pooling": "pooler-cls"}, [np.tanh(-0.3), -3, -2]),
    ],
)
def test_pooling_returns_expected_vector(settings, expected):
    states = [torch.tensor([[[-1.0], [-3.0], [1e4]]]) * layer for layer in (1, 2, 3)]
    pooling = Pooling(BertSettings(**settings), hidden_size=1, layer_count=2, cls_is_last=False)
    assert pooling(states, torch.tensor([2]), lambda x: x / 10)[0].tolist() == pytest.approx(expected)
    assert pooling.output_size == len(expected)
