"""The loss of a linear-chain conditional random field: Lafferty, McCallum and Pereira, ICML 2001."""

from __future__ import annotations

import torch
from torch import Tensor

from wenlei.neural.architectures.layers import build_attention_mask


def compute_crf_loss(emissions: Tensor, transitions: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
    """Return the negative log-likelihood (rows,) of ``tags`` (rows, time), for ``emissions`` (rows, time, tags).

    There are no start or end scores, because a window can begin or end inside an entity.
    """
    mask = build_attention_mask(emissions, lengths)
    emission_scores = (emissions.gather(2, tags.unsqueeze(2)).squeeze(2) * mask).sum(1)
    transition_scores = (transitions[tags[:, :-1], tags[:, 1:]] * mask[:, 1:]).sum(1)
    path_scores = emission_scores + transition_scores
    # The forward algorithm: `log_alpha` (rows, tags) sums over all paths that end in each tag.
    log_alpha, *later_emissions = emissions.unbind(1)
    for position, emission in enumerate(later_emissions, 1):
        next_log_alpha = (log_alpha.unsqueeze(2) + transitions).logsumexp(1) + emission
        log_alpha = torch.where(mask[:, position, None], next_log_alpha, log_alpha)
    log_partition = log_alpha.logsumexp(1) * mask[:, 0]  # Zero for an empty row.
    return log_partition - path_scores
