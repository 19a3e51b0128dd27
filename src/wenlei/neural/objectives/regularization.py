"""The gradients of one micro-batch, with adversarial training, supervised contrastive learning and R-Drop."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from wenlei.neural.architectures.layers import MASK_VALUE, build_attention_mask
from wenlei.neural.devices import DeviceContext
from wenlei.neural.objectives.base import Batch, Perturbations, TrainingObjective
from wenlei.neural.settings import TrainerSettings

#: For each adversarial method, the number of gradient ascent steps, and the step size as a fraction of ``epsilon``.
_ASCENT_SCHEDULES = {"fgm": (1, 1.0), "pgd": (3, 0.4)}
_CONTRASTIVE_TEMPERATURE = 0.3
_MIN_NORM = 1e-20


def accumulate_gradients(
    objective: TrainingObjective,
    batch: Batch,
    settings: TrainerSettings,
    device_context: DeviceContext,
    loss_scale: float,
) -> Tensor:
    """Add the gradient of the batch's weighted, summed loss, times ``loss_scale``, to the parameters' gradients.

    Returns:
        The task's own loss, scaled likewise, without the regularization terms.
    """

    def reduce_losses(losses: Tensor) -> Tensor:
        return losses @ batch.weights * loss_scale

    def backpropagate_clean_loss(perturbations: Perturbations) -> Tensor:
        task_losses, total_losses = _compute_regularized_losses(
            objective, batch, perturbations, settings, device_context
        )
        reduce_losses(total_losses).backward()
        return reduce_losses(task_losses.detach())

    def backpropagate_adversarial_loss(perturbations: Perturbations) -> None:
        with device_context.autocast():
            losses = objective.compute_loss(batch, perturbations).losses
        reduce_losses(losses).backward()

    if settings.adversarial == "none":
        return backpropagate_clean_loss([None] * len(batch.inputs))

    # Zero perturbations leave the clean loss unchanged, and receive its gradient with respect to the embeddings.
    model = objective.model
    perturbations = [
        torch.zeros(*ids.shape[:2], model.network.embedding_size, device=ids.device, requires_grad=True)
        for ids, _ in batch.inputs
    ]
    loss = backpropagate_clean_loss(perturbations)
    assert settings.epsilon is not None
    step_count, relative_step_size = _ASCENT_SCHEDULES[settings.adversarial]
    for step_index in range(step_count):
        perturbations = [
            apply_pgd_step(perturbation, lengths, relative_step_size * settings.epsilon, settings.epsilon)
            for perturbation, (_, lengths) in zip(perturbations, batch.inputs, strict=True)
        ]
        if step_index < step_count - 1:
            # This backward pass only finds the next ascent direction, so it must not change the parameters' gradients.
            saved_gradients = {parameter: parameter.grad for parameter in model.parameters()}
            model.zero_grad()
            backpropagate_adversarial_loss([perturbation.requires_grad_() for perturbation in perturbations])
            for parameter, gradient in saved_gradients.items():
                parameter.grad = gradient
    backpropagate_adversarial_loss(perturbations)
    return loss


def _compute_regularized_losses(
    objective: TrainingObjective,
    batch: Batch,
    perturbations: Perturbations,
    settings: TrainerSettings,
    device_context: DeviceContext,
) -> tuple[Tensor, Tensor]:
    """Return each example's task loss, and its total loss with the R-Drop and contrastive terms."""
    with device_context.autocast():
        output = objective.compute_loss(batch, perturbations)
        second_output = objective.compute_loss(batch, perturbations) if settings.rdrop else None
    task_losses = total_losses = output.losses
    if second_output is not None:
        task_losses = total_losses = (output.losses + second_output.losses) / 2
        if output.logits is not None and second_output.logits is not None:
            is_multilabel = output.class_indices is None
            divergences = compute_symmetric_kl(output.logits, second_output.logits, is_multilabel)
            total_losses = task_losses + settings.rdrop * divergences
    if settings.contrastive and output.features is not None and output.class_indices is not None:
        contrastive_loss = compute_supervised_contrastive_loss(
            output.features, output.class_indices, _CONTRASTIVE_TEMPERATURE
        )
        total_losses = (1 - settings.contrastive) * total_losses + settings.contrastive * contrastive_loss
    return task_losses, total_losses


@torch.no_grad()
def apply_pgd_step(perturbation: Tensor, lengths: Tensor, step_size: float, max_norm: float) -> Tensor:
    """Move ``perturbation`` along its gradient, then clip each chunk's L2 norm to ``max_norm``.

    Padding positions are not perturbed.
    """
    assert perturbation.grad is not None
    gradient = perturbation.grad * build_attention_mask(perturbation, lengths).unsqueeze(2)
    direction = F.normalize(gradient, dim=(1, 2), eps=_MIN_NORM)  # type: ignore[arg-type]
    updated = perturbation + step_size * direction
    return updated * (max_norm / updated.norm(dim=(1, 2), keepdim=True).clamp(min=max_norm + _MIN_NORM))


def compute_supervised_contrastive_loss(features: Tensor, class_indices: Tensor, temperature: float) -> Tensor:
    """Return the loss of Khosla et al. (2020), averaged over rows that have a positive pair, or 0 if none has."""
    unit_features = F.normalize(features.float(), dim=1)
    is_diagonal = torch.eye(len(features), dtype=torch.bool, device=features.device)
    similarities = unit_features @ unit_features.T / temperature
    log_probabilities = similarities.masked_fill(is_diagonal, MASK_VALUE).log_softmax(1)
    is_labeled = class_indices >= 0
    is_positive = (class_indices.unsqueeze(1) == class_indices) & ~is_diagonal & is_labeled
    losses = -(log_probabilities * is_positive).sum(1) / is_positive.sum(1).clamp(min=1)
    return losses.sum() / is_positive.any(1).sum().clamp(min=1)


def compute_symmetric_kl(first_logits: Tensor, second_logits: Tensor, is_multilabel: bool) -> Tensor:
    """Return each row's KL divergence, averaged over both directions: the R-Drop loss of Liang et al. (2021)."""
    if is_multilabel:
        probability_differences = first_logits.sigmoid() - second_logits.sigmoid()
    else:
        probability_differences = first_logits.softmax(1) - second_logits.softmax(1)
    # KL(p, q) + KL(q, p) = sum((p - q) * (log p - log q)), in which the normalizing constants cancel.
    return (probability_differences * (first_logits - second_logits)).sum(1) / 2
