"""A linear probe: logistic regression on a frozen encoder's features. L-BFGS is fast enough for cross-validation."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wenlei.neural.heads.classification import (
    ClassificationModel,
    aggregate_chunk_logits,
    get_differentiable_aggregation,
)
from wenlei.neural.objectives.classification import bucket_by_chunk_count, compute_classification_losses
from wenlei.neural.settings import TrainerSettings
from wenlei.protocols import FitRequest, ModelOutput
from wenlei.utils.ragged import build_padded_indices, compute_offsets, concatenate_ranges

# Inverse regularization strengths (scikit-learn's C), for features of unit norm.
_WEIGHT_C = 10.0
_BIAS_C = 1000.0
#: Continued training regularizes the bias strongly, so that new rows without an old class do not suppress it.
_CONTINUED_BIAS_C = 1.0
_VARIANCE_EPSILON = 1e-12


class _LinearParameters(NamedTuple):
    #: (labels, feature_size)
    weight: Tensor
    #: (labels,)
    bias: Tensor


def fit_linear_probe(
    model: ClassificationModel,
    chunk_features: np.ndarray,
    text_offsets: np.ndarray,
    request: FitRequest[TrainerSettings],
) -> ModelOutput | None:
    """Fit ``model.output`` on all training rows, and return the out-of-fold logits of ``request.folds``, if any.

    ``chunk_features[text_offsets[i]:text_offsets[i + 1]]`` belong to row ``i``. The loss aggregates the chunks' logits,
    because averaging their features would dilute a passage that determines the label.
    """
    features = torch.from_numpy(chunk_features)
    mean, variance = features.mean(0), features.var(0, correction=0)
    # Variances are unreliable on few rows, so they are shrunk towards their mean. Rows get a norm of about 1.
    scale = ((variance + variance.mean() + _VARIANCE_EPSILON) * len(mean) / 2).sqrt()
    problem = _ProbeProblem((features - mean) / scale, text_offsets, request, model.is_multilabel)

    # The L2 penalty is centered on the initial model's parameters, or on zero.
    weight, bias = model.output.weight.detach().cpu(), model.output.bias.detach().cpu()
    if not request.initial_model:
        weight, bias = torch.zeros_like(weight), torch.zeros_like(bias)
    prior = _LinearParameters(weight * scale, bias + weight @ mean)

    row_indices = np.arange(len(request.train))
    fold_logits = []
    for fold in request.folds:
        parameters = problem.fit_parameters(np.delete(row_indices, fold), prior)
        fold_logits.append(problem.build_logit_function(fold, request.settings.combine)(*parameters).numpy())
    weight, bias = problem.fit_parameters(row_indices, prior)
    # The standardization is merged into the layer, which receives raw features.
    model.output.load_state_dict({"weight": weight / scale, "bias": bias - weight / scale @ mean})
    if not fold_logits:
        return None
    logits = np.concatenate(fold_logits)
    return ModelOutput(logits, np.ones(len(logits), np.bool_))


class _ProbeProblem(NamedTuple):
    """The regularized logistic regression problem, which is solved on subsets of the training rows."""

    #: Standardized features (chunks, feature_size).
    features: Tensor
    text_offsets: np.ndarray
    request: FitRequest[TrainerSettings]
    is_multilabel: bool

    def fit_parameters(self, row_indices: np.ndarray, prior: _LinearParameters) -> _LinearParameters:
        request, settings = self.request, self.request.settings
        examples = request.train.take(row_indices)
        labels, sample_weights = torch.from_numpy(examples.targets), torch.from_numpy(examples.weights)
        teacher_probabilities = None
        if examples.teacher_probabilities is not None:
            teacher_probabilities = torch.from_numpy(examples.teacher_probabilities).float()
        compute_logits = self.build_logit_function(row_indices, get_differentiable_aggregation(settings.combine))
        weight, bias = (value.clone().requires_grad_() for value in prior)
        bias_c = _CONTINUED_BIAS_C if request.initial_model else _BIAS_C
        optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

        def compute_loss_and_gradients() -> Tensor:
            optimizer.zero_grad()
            logits = compute_logits(weight, bias)
            losses = compute_classification_losses(logits, labels, teacher_probabilities, settings, self.is_multilabel)
            data_loss = losses @ sample_weights
            penalty = (weight - prior.weight).square().sum() / _WEIGHT_C + (bias - prior.bias).square().sum() / bias_c
            loss = data_loss + penalty / 2
            loss.backward()
            return loss.detach()

        optimizer.step(compute_loss_and_gradients)
        return _LinearParameters(
            prior.weight.lerp(weight.detach(), request.update_weight),
            prior.bias.lerp(bias.detach(), request.update_weight),
        )

    def build_logit_function(self, row_indices: np.ndarray, aggregation: str) -> Callable[[Tensor, Tensor], Tensor]:
        """Return a function from a weight and a bias to the logits (rows, labels) of ``row_indices``."""
        chunk_counts = np.diff(self.text_offsets)[row_indices]
        features = self.features[concatenate_ranges(self.text_offsets[row_indices], chunk_counts)]
        has_one_chunk_per_row = len(features) == len(row_indices)
        if self.request.settings.truncates_text or (has_one_chunk_per_row and aggregation != "vote"):
            return lambda weight, bias: features @ weight.T + bias

        starts = compute_offsets(chunk_counts)
        buckets = bucket_by_chunk_count(chunk_counts)
        layouts = []
        for bucket in buckets:
            padded_indices = build_padded_indices(starts[bucket], chunk_counts[bucket])
            layouts.append((torch.from_numpy(padded_indices), torch.from_numpy(chunk_counts[bucket])))
        original_order = np.argsort(np.concatenate(buckets))

        def compute_logits(weight: Tensor, bias: Tensor) -> Tensor:
            chunk_logits = features @ weight.T + bias
            bucket_logits = [
                aggregate_chunk_logits(chunk_logits[indices], counts, aggregation, self.is_multilabel)
                for indices, counts in layouts
            ]
            return torch.cat(bucket_logits)[original_order]

        return compute_logits
