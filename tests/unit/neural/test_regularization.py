import math

import numpy as np
import pytest
import samples
import torch
from encoders import create_tiny_encoder

import wenlei
from wenlei.neural.objectives.regularization import (
    accumulate_gradients,
    apply_pgd_step,
    compute_supervised_contrastive_loss,
    compute_symmetric_kl,
)
from wenlei.neural.training.trainer import Trainer
from wenlei.registry import MODELS

ROWS = [
    row | {"text": row["text"][: 4 + index % 8]} for index, row in enumerate(samples.generate_single_label_rows(40))
]
BATCH_SIZE = 8
NO_REGULARIZATION = {"adversarial": "none", "contrastive": 0.0, "rdrop": 0.0}


def train_one_step(model_name, **settings):
    """Return the trained model and its ``Trainer``, whose network is in evaluation mode."""
    trainers, run_step = [], Trainer._run_step

    def record_step(self):
        trainers.append(self)
        run_step(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_run_step", record_step)
        model = wenlei.train(ROWS, model_name, max_steps=1, **settings)
    return model, trainers[0]


def build_batch(trainer):
    return trainer.objective.build_batch(np.arange(BATCH_SIZE), np.random.default_rng(0))


def compute_gradients(trainer, **settings):
    trainer.model.zero_grad()
    settings = trainer.settings.model_copy(update=NO_REGULARIZATION | settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        accumulate_gradients(trainer.objective, build_batch(trainer), settings, trainer.device_context, 1.0)
    gradients = [parameter.grad for parameter in trainer.model.parameters() if parameter.grad is not None]
    return torch.cat([gradient.to_dense().ravel() for gradient in gradients])


@pytest.fixture(scope="module")
def trainer():
    return train_one_step("dpcnn", bf16=False)[1]


@pytest.fixture
def batch(trainer):
    return build_batch(trainer)


@pytest.fixture
def zero_perturbation(trainer, batch):
    """A zero perturbation of ``batch`` that holds the gradient of the loss."""
    ((ids, _),) = batch.inputs
    perturbation = torch.zeros(*ids.shape[:2], trainer.model.network.embedding_size, requires_grad=True)
    trainer.objective.compute_loss(batch, [perturbation]).losses.sum().backward()
    return perturbation


@pytest.mark.parametrize(
    ("step_size", "max_norm", "expected_norm"), [(0.01, 0.01, 0.01), (0.1, 0.5, 0.1), (5.0, 0.5, 0.5)]
)
def test_pgd_step_norm_is_step_size_clipped_to_max_norm(step_size, max_norm, expected_norm, batch, zero_perturbation):
    perturbation = apply_pgd_step(zero_perturbation, batch.inputs[0].lengths, step_size, max_norm)
    torch.testing.assert_close(perturbation.norm(dim=(1, 2)), torch.full((BATCH_SIZE,), expected_norm))


def test_pgd_step_does_not_perturb_padding(batch, zero_perturbation):
    ((ids, lengths),) = batch.inputs
    is_padding = torch.arange(ids.shape[1]) >= lengths[:, None]
    zero_perturbation.grad.fill_(1)
    assert is_padding.any()
    assert not apply_pgd_step(zero_perturbation, lengths, 0.01, 0.01)[is_padding].any()


def test_pgd_step_increases_every_loss(trainer, batch, zero_perturbation):
    perturbation = apply_pgd_step(zero_perturbation, batch.inputs[0].lengths, 0.01, 0.01)
    clean_losses = trainer.objective.compute_loss(batch, [None]).losses
    assert (trainer.objective.compute_loss(batch, [perturbation]).losses > clean_losses).all()


@pytest.mark.parametrize("method", ["fgm", "pgd"])
def test_zero_perturbation_doubles_gradient(trainer, method):
    clean_gradients = compute_gradients(trainer)
    torch.testing.assert_close(compute_gradients(trainer, adversarial=method, epsilon=0.0), 2 * clean_gradients)
    assert not torch.allclose(compute_gradients(trainer, adversarial=method, epsilon=0.3), 2 * clean_gradients)


@pytest.mark.parametrize("method", ["fgm", "pgd"])
def test_adversarial_training_does_not_modify_weights(trainer, method):
    initial_weights = [parameter.clone() for parameter in trainer.model.parameters()]
    compute_gradients(trainer, adversarial=method, epsilon=0.3)
    assert all(map(torch.equal, initial_weights, trainer.model.parameters()))


def test_contrastive_loss_matches_formula():
    features = torch.tensor([[1.0, 0], [2, 0], [0, 1], [0, 3]])
    loss = compute_supervised_contrastive_loss(features, torch.tensor([0, 0, 1, 1]), temperature=1)
    assert loss == pytest.approx(math.log(1 + 2 / math.e))


@pytest.mark.parametrize("row_count", [1, 4])
def test_contrastive_loss_is_zero_without_positive_pairs(row_count):
    assert compute_supervised_contrastive_loss(torch.eye(row_count), torch.arange(row_count), temperature=1) == 0


@pytest.mark.parametrize(
    ("first_logits", "second_logits", "is_multilabel"),
    [([math.log(0.8), math.log(0.2)], [3.0, 3.0], False), ([math.log(4)], [0.0], True)],
)
def test_symmetric_kl_matches_formula(first_logits, second_logits, is_multilabel):
    """Both cases compare the distributions (0.8, 0.2) and (0.5, 0.5)."""
    divergence = compute_symmetric_kl(torch.tensor([first_logits]), torch.tensor([second_logits]), is_multilabel)
    assert divergence == pytest.approx(0.2079, abs=1e-4)


def test_rdrop_has_no_effect_without_dropout(trainer):
    torch.testing.assert_close(compute_gradients(trainer, rdrop=4.0), compute_gradients(trainer))


@pytest.mark.parametrize("model_name", [name for name, spec in MODELS.items() if spec.is_neural])
def test_each_technique_changes_gradients_of_every_network(model_name, tmp_path, monkeypatch):
    """Also checks that all techniques together run in mixed precision."""
    monkeypatch.setattr("wenlei.neural.devices.has_bf16", lambda device: True)
    settings = {"adversarial": "pgd", "contrastive": 0.2, "rdrop": 1, "dropout": 0.3, "batch_size": 4}
    if "encoder" in MODELS[model_name].load_settings_class().model_fields:
        settings["encoder"] = create_tiny_encoder(tmp_path)
    model, trainer = train_one_step(model_name, **settings)
    assert np.isfinite(model.predict_proba(["足球"])).all()

    def compute_relative_difference(actual, baseline):
        return (actual - baseline).norm() / baseline.norm()

    # Each baseline is what the gradients would be if the network ignored the technique.
    trainer.model.to(trainer.device_context.device).train()
    clean_gradients = compute_gradients(trainer)
    assert compute_relative_difference(compute_gradients(trainer), clean_gradients) < 1e-5
    comparisons = {
        "adversarial": (
            compute_gradients(trainer, adversarial="fgm", epsilon=1.0),
            compute_gradients(trainer, adversarial="fgm", epsilon=0.0),
        ),
        "contrastive": (compute_gradients(trainer, contrastive=0.5), 0.5 * clean_gradients),
        "rdrop": (compute_gradients(trainer, rdrop=100.0), compute_gradients(trainer, rdrop=1e-9)),
    }
    for technique, (actual, baseline) in comparisons.items():
        assert compute_relative_difference(actual, baseline) > 1e-3, technique
