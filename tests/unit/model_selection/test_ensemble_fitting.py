import numpy as np

from wenlei.data.dataset import Dataset
from wenlei.model_selection.ensemble_fitting import fit_ensemble_weights
from wenlei.tasks import LabelSpace


def test_fit_ensemble_weights_recovers_generating_weights():
    rng, expected_weights = np.random.default_rng(0), [0.9, 0, 0.3]
    member_logits = 2 * rng.standard_normal((3, 8000, 4))
    labels = (np.tensordot(expected_weights, member_logits, 1) + rng.gumbel(size=(8000, 4))).argmax(1)
    dataset = Dataset([""] * 8000, labels.tolist())
    examples = LabelSpace.from_dataset(dataset).encode_dataset(dataset)
    np.testing.assert_allclose(fit_ensemble_weights(member_logits, examples).weights, expected_weights, atol=0.04)
