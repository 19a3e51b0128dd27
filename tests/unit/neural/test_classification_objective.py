import pytest
import torch

from wenlei.data.examples import NO_CLASS
from wenlei.neural.objectives.classification import compute_classification_losses
from wenlei.neural.settings import NetworkSettings

TEMPERATURE = 3
SETTINGS = NetworkSettings(label_smoothing=0, temperature=TEMPERATURE, teacher_weight=0)
TEACHER_PROBABILITIES = torch.randn(3, 4, generator=torch.Generator().manual_seed(1)).softmax(1)
NO_LABELS = torch.full((3,), NO_CLASS)


@pytest.fixture
def logits():
    return torch.randn(3, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)


def compute_losses(logits, labels, teacher_probabilities):
    return compute_classification_losses(logits, labels, teacher_probabilities, SETTINGS, is_multilabel=False)


def test_zero_teacher_weight_gives_cross_entropy(logits):
    labels = torch.tensor([0, 2, 1])
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(compute_losses(logits, labels, TEACHER_PROBABILITIES), expected)


def test_distillation_loss_is_zero_when_student_equals_teacher(logits):
    assert compute_losses(logits, NO_LABELS, (logits / TEMPERATURE).softmax(1)).abs().max() < 1e-5


def test_distillation_gradient_matches_formula(logits):
    compute_losses(logits, NO_LABELS, TEACHER_PROBABILITIES).sum().backward()
    expected = TEMPERATURE * ((logits / TEMPERATURE).softmax(1) - TEACHER_PROBABILITIES)
    torch.testing.assert_close(logits.grad, expected)
