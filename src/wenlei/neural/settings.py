"""The settings of the neural training loop."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from wenlei.settings import AppliesTo, CommonSettings, PositiveInteger, Proportion, Settings
from wenlei.task_names import CLASS_TASKS


class TrainerSettings(CommonSettings):
    """Neural networks and `pretrain`"""

    epochs: PositiveInteger | None = None
    """The number of epochs. Unset: more epochs for fewer rows."""
    max_steps: PositiveInteger | None = None
    """Stop after this many optimizer steps. A time limit sets it. Unset: no limit."""
    batch_size: PositiveInteger | None = None
    """Rows in an optimizer step, for each process. Unset: larger batches for more rows."""
    accumulation: PositiveInteger = 1
    """Gradient accumulation: split each batch into this many micro-batches, to save memory. A batch with many tokens
    is split regardless."""
    learning_rate: float | None = Field(None, gt=0, le=10)
    """AdamW's peak learning rate, with linear warmup and linear decay to zero. Unset: the model's default."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay, applied to weight matrices only."""
    label_smoothing: Proportion | None = None
    """The probability mass of each target that is spread uniformly over all classes. Unset: the model's default."""
    dropout: Proportion | None = None
    """The dropout probability. Unset: the model's default."""
    patience: PositiveInteger = 4
    """Early stopping: stop after this many consecutive evaluations without improvement on validation data."""

    max_length: int | None = Field(None, ge=8, le=65_536)
    """The maximum number of tokens in one input of the network. Unset: the model's default."""
    long: Literal["head", "head-tail", "head-keywords", "sentences", "windows"] | None = None
    """How to handle a [text longer than `max_length`](long-texts.md). The `head` strategies truncate it. Unset:
    `windows`."""
    combine: Literal["logsumexp", "mean", "max", "vote"] = "logsumexp"
    """How the logits of a text's windows or sentences are aggregated. With `logsumexp` or `max`, one passage can
    determine the label."""

    adversarial: Literal["none", "fgm", "pgd"] = "none"
    """Adversarial training: also train on embeddings perturbed in the direction that increases the loss most."""
    epsilon: float | None = Field(None, ge=0)
    """The L2 norm of the adversarial perturbation. Unset: the model's default."""
    contrastive: Annotated[Proportion, AppliesTo("single-label")] = 0.0
    """The weight of the supervised contrastive loss."""
    rdrop: Annotated[float, AppliesTo(*CLASS_TASKS)] = Field(0.0, ge=0)
    """The weight of the R-Drop loss: the KL divergence between two forward passes with different dropout masks."""
    teacher_weight: float = Field(0.5, ge=0, le=1)
    """Distillation: the weight of the teacher's soft labels in the loss of a labelled row."""
    temperature: float = Field(2.0, gt=0)
    """Distillation: the softmax temperature of the teacher and the student."""

    bf16: bool = True
    """Train in mixed precision if the hardware supports bf16."""
    device: Literal["auto", "cpu", "cuda"] | None = None
    """The training device. Unset or `auto`: CUDA, MPS or the CPU, in that order."""

    @property
    def truncates_text(self) -> bool:
        """Whether ``long`` reduces each text to one chunk."""
        return self.long is not None and self.long.startswith("head")


class NetworkSettings(TrainerSettings, Settings):
    """Neural networks"""

    skip_easy: Annotated[Proportion | None, AppliesTo("single-label")] = None
    """Undersample this fraction of the rows, those that `ngram` classifies with the largest margin: each epoch uses a
    fifth of them. Unset: the model's default."""
    int8: bool | None = None
    """Also export an int8 graph, which is kept if it agrees with the float graph on 99 % of validation rows. Unset: on
    for pretrained encoders."""
