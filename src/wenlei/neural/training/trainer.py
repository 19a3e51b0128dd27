"""The training loop of all neural models."""

from __future__ import annotations

import logging
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic

import numpy as np
import torch

from wenlei.errors import WenleiError
from wenlei.neural.devices import DeviceContext
from wenlei.neural.objectives.base import TrainingObjective
from wenlei.neural.objectives.regularization import accumulate_gradients
from wenlei.neural.settings import TrainerSettings
from wenlei.neural.training.checkpointing import CheckpointManager
from wenlei.neural.training.optimization import Optimizer
from wenlei.neural.training.schedule import (
    DECAY_START_FRACTION,
    compute_decay_progress,
    compute_learning_rate_factor,
    get_evaluation_count,
    plan_steps,
    split_into_micro_batches,
)
from wenlei.progress import track_progress

logger = logging.getLogger(__name__)

# After 3 s of steps, the estimated duration is logged if it is over a minute.
_MIN_MEASURED_SECONDS = 3
_LONG_RUN_SECONDS = 60
_EXPORTED_PARAMETERS_PER_SECOND = 1e7
#: The fraction of a time limit that is planned for steps. The rest is for evaluations during training.
_STEP_TIME_FRACTION = 0.9


@dataclass
class TrainerState:
    """The progress of a run. A checkpoint holds this, the model's weights and the optimizer's state."""

    max_steps: int
    #: The number of completed steps.
    step: int = 0
    #: The metrics of each evaluation.
    history: list[dict[str, float]] = field(default_factory=list)
    losses_since_evaluation: list[float] = field(default_factory=list)
    best_selection_score: float = -math.inf
    #: None if the model's current weights are the best.
    best_weights: dict[str, torch.Tensor] | None = None
    evaluations_without_improvement: int = 0
    interrupted: bool = False

    @property
    def best_evaluation(self) -> dict[str, float]:
        return self.history[-1 - self.evaluations_without_improvement]


class Trainer:
    """Optimizes a ``TrainingObjective``, with early stopping, a time limit, checkpoints and data parallelism.

    Each step seeds its own random number generators, so a resumed run equals an uninterrupted one.
    """

    def __init__(self, objective: TrainingObjective, settings: TrainerSettings, device_context: DeviceContext) -> None:
        assert settings.epochs is not None and settings.batch_size is not None
        self.objective = objective
        self.settings = settings
        self.device_context = device_context
        self.model = objective.model
        self.epochs = settings.epochs
        #: The example indices of each planned step, for all processes together.
        self.batches = plan_steps(
            objective, self.epochs, settings.batch_size * device_context.world_size, settings.seed
        )
        self.optimizer = Optimizer(self.model, settings, self.model.get_learning_rate_factor)
        self._step_limit = min(len(self.batches), settings.max_steps or len(self.batches))
        self.state = TrainerState(max_steps=self._step_limit)
        self._evaluation_interval = math.ceil(len(self.batches) / get_evaluation_count(self.epochs))
        #: Element ``i`` is the number of tokens in the first ``i`` steps.
        self._cumulative_tokens = np.cumsum([0, *(objective.token_counts[batch].sum() for batch in self.batches)])

    def train(
        self, deadline: float | None = None, checkpoints: CheckpointManager | None = None, resume: bool = False
    ) -> TrainerState:
        """Train, and leave the model in evaluation mode with the weights that had the best selection score.

        Args:
            deadline: The ``time.monotonic`` value by which training, final evaluation and export must finish.
            checkpoints: Saves the state periodically, and when the user presses Ctrl-C.
            resume: Start from the saved checkpoint, if there is one.
        """
        if checkpoints and resume:
            self._load_checkpoint(checkpoints)
        state, throughput = self.state, ThroughputMeter()
        with track_progress("Training", 1) as report_progress, _defer_keyboard_interrupt() as interrupt:
            while state.step < state.max_steps and state.evaluations_without_improvement < self.settings.patience:
                token_count = self._cumulative_tokens[state.step + 1] - self._cumulative_tokens[state.step]
                with throughput.measure_step(token_count):
                    self._run_step()
                # All processes must make the same decisions, so they use the values of the slowest.
                seconds_per_token, seconds_past_deadline, is_interrupted = self.device_context.all_reduce_max(
                    throughput.seconds_per_token, monotonic() - (deadline or 0), interrupt.is_set()
                )
                if deadline is None:
                    total_tokens = self._cumulative_tokens[state.max_steps]
                    throughput.log_estimated_duration(total_tokens * self.model.network.mean_step_cost)
                elif seconds_per_token:
                    self._update_max_steps(-seconds_past_deadline, seconds_per_token)
                if state.step % self._evaluation_interval == 0 or state.step == state.max_steps:
                    self._evaluate()
                if checkpoints and self.device_context.rank == 0 and (is_interrupted or checkpoints.is_save_due):
                    self._save_checkpoint(checkpoints)
                report_progress(state.step / state.max_steps, _format_latest_metrics(state.history))
                if is_interrupted:
                    self._finish_interrupted_run()
                    break
        if deadline is not None and state.max_steps < len(self.batches) / 2:
            logger.warning(
                "`time` allowed only %d of %d steps. A longer limit would train the model better.",
                state.max_steps,
                len(self.batches),
            )
        if state.best_weights:
            self.model.load_state_dict(state.best_weights, strict=False)
        self.model.eval()
        return state

    def _run_step(self) -> None:
        state, settings, device_context = self.state, self.settings, self.device_context
        # The final 1 keeps this seed distinct from those of `plan_steps`.
        rng = np.random.default_rng([settings.seed, state.step, device_context.rank, 1])
        torch.manual_seed(rng.integers(2**63))
        if not self.model.training:
            self.model.train()
        self.model.network.set_training_progress(compute_decay_progress(state.step, state.max_steps))

        example_indices = self.batches[state.step]
        local_indices = example_indices[device_context.rank :: device_context.world_size]
        loss_scale = 1 / len(example_indices)
        if not len(local_indices):
            # A process without examples still needs gradients for the all-reduce, so it computes zeros.
            local_indices, loss_scale = example_indices[:1], 0.0
        micro_batches = split_into_micro_batches(
            local_indices, self.objective.token_counts, settings.accumulation, self.model.max_micro_batch_tokens
        )
        micro_batch_losses = []
        for indices in micro_batches:
            batch = self.objective.build_batch(indices, rng)
            micro_batch_losses.append(accumulate_gradients(self.objective, batch, settings, device_context, loss_scale))
        loss = float(sum(micro_batch_losses))
        if not math.isfinite(loss):
            raise WenleiError(
                f"Training diverged at step {state.step + 1}: the loss is {loss}. "
                f"Set `learning_rate` below {settings.learning_rate}."
            )

        if device_context.world_size > 1:
            device_context.sum_gradients(list(self.model.parameters()))
        self.optimizer.step(compute_learning_rate_factor(state.step, state.max_steps, len(self.batches)))
        state.losses_since_evaluation.append(loss * device_context.world_size)
        state.step += 1

    def _evaluate(self) -> None:
        """Record the validation metrics, and copy the weights if they are the best so far."""
        state = self.state
        self.model.eval()
        selection_score, metrics = self.objective.compute_validation_metrics()
        epoch = state.step * self.epochs / len(self.batches)
        training_loss = float(np.mean(state.losses_since_evaluation))
        state.history.append({"step": state.step, "epoch": epoch, "loss": training_loss, **metrics})
        state.losses_since_evaluation = []
        (selection_score,) = self.device_context.all_reduce_max(selection_score)
        if selection_score >= state.best_selection_score:
            state.best_selection_score = selection_score
            state.evaluations_without_improvement = 0
            state.best_weights = None  # Frees the old copy before the new one is allocated.
            if state.step < state.max_steps:
                state.best_weights = {name: value.detach().clone() for name, value in self.model.named_parameters()}
        else:
            state.evaluations_without_improvement += 1

    def _update_max_steps(self, remaining_seconds: float, seconds_per_token: float) -> None:
        """Set ``max_steps`` so that training, final evaluation and export finish within ``remaining_seconds``."""
        state = self.state
        evaluation_seconds = self.objective.final_evaluation_token_count * seconds_per_token
        training_seconds = remaining_seconds - (estimate_export_seconds(self.model) + evaluation_seconds)
        if state.step <= DECAY_START_FRACTION * state.max_steps:
            mean_seconds_per_token = seconds_per_token * self.model.network.mean_step_cost
            remaining_tokens = _STEP_TIME_FRACTION * training_seconds / mean_seconds_per_token
            token_limit = self._cumulative_tokens[state.step] + remaining_tokens
            max_steps = int(np.searchsorted(self._cumulative_tokens, token_limit))
            # With fewer steps than this, the completed steps should already have had a decayed learning rate.
            min_steps = math.ceil(state.step / DECAY_START_FRACTION)
            state.max_steps = min(max(max_steps, min_steps), self._step_limit)
        if training_seconds <= 0:
            state.max_steps = state.step

    def _finish_interrupted_run(self) -> None:
        state = self.state
        logger.warning("Interrupted at step %d of %d. Keeping the best model so far.", state.step, state.max_steps)
        state.interrupted = True
        if state.losses_since_evaluation:
            self._evaluate()

    def _save_checkpoint(self, checkpoints: CheckpointManager) -> None:
        checkpoints.save(
            {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "state": vars(self.state)}
        )

    def _load_checkpoint(self, checkpoints: CheckpointManager) -> None:
        if checkpoint := checkpoints.load():
            self.model.load_state_dict(checkpoint["model"])
            self.optimizer.load_state_dict(checkpoint["optimizer"])
            self.state = TrainerState(**checkpoint["state"])
            logger.info("Resuming from step %d.", self.state.step)


class ThroughputMeter:
    """Measures the mean training time of a token. The first step includes warmup costs, so it is excluded."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._token_count = 0
        self._is_first_step = True
        self._has_estimated_duration = False

    @property
    def seconds_per_token(self) -> float:
        """Zero until the second step has finished."""
        return self._seconds / max(self._token_count, 1)

    @contextmanager
    def measure_step(self, token_count: int) -> Iterator[None]:
        start_time = monotonic()
        yield
        if not self._is_first_step:
            self._seconds += monotonic() - start_time
            self._token_count += token_count
        self._is_first_step = False

    def log_estimated_duration(self, total_tokens: float) -> None:
        """Log the duration of a long run, once, when enough steps have been measured."""
        if self._has_estimated_duration or self._seconds <= _MIN_MEASURED_SECONDS:
            return
        self._has_estimated_duration = True
        seconds = total_tokens * self.seconds_per_token
        if seconds > _LONG_RUN_SECONDS:
            logger.info("Training will take about %.0f minute(s). `time` sets a limit.", seconds / 60)


def estimate_export_seconds(model: torch.nn.Module) -> float:
    return 1 + sum(parameter.numel() for parameter in model.parameters()) / _EXPORTED_PARAMETERS_PER_SECOND


def _format_latest_metrics(history: list[dict[str, float]]) -> str:
    metrics = history[-1] if history else {}
    return ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in metrics.items() if "dev" in name)


@contextmanager
def _defer_keyboard_interrupt() -> Iterator[threading.Event]:
    """Make the first Ctrl-C set the event, so that the current step completes. A second raises KeyboardInterrupt."""
    event = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield event
        return

    def handle_interrupt(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
