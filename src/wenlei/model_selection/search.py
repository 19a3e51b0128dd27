"""``auto``: a time-limited model search. ``ngram`` is fitted first, so that there is always a result.

Here a network is a neural model that is trained from scratch, and an encoder is a pretrained transformer. A recipe is
a dict of a model's name and settings. A cascade passes only low-confidence texts from a fast model to slower ones.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from time import monotonic
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from wenlei.errors import WenleiError, suggest_name
from wenlei.inference.model import Model
from wenlei.model_selection.encoder_budget import (
    RESIDUAL_MAX_LENGTH,
    EncoderCandidate,
    plan_encoder,
    plan_residual_encoder,
)
from wenlei.model_selection.encoder_download import EncoderDownloader
from wenlei.model_selection.ensemble_builder import (
    Candidate,
    EnsembleBuilder,
    EnsembleMember,
    attach_trials,
    describe_model,
    measure_speed,
)
from wenlei.model_selection.residual_cascade import RESIDUAL_OVERRIDES, build_cascade_members, build_residual_data
from wenlei.registry import AUTO, get_model_spec
from wenlei.settings import PositiveInteger, Settings
from wenlei.training.fit import RunOptions, ValidatedModel, fit_and_validate_model, fit_model, parse_model_settings
from wenlei.training.model_builder import get_primary_score
from wenlei.training.training_data import TrainingData
from wenlei.utils.optional_imports import require_extra

logger = logging.getLogger(__name__)

DEFAULT_SECONDS = 300
#: The shortest useful neural training run. Importing torch and exporting take most of it.
_MIN_NETWORK_SECONDS = 15
#: Time reserved for combining and saving the models: a fraction of the remaining time, plus a constant.
_RESERVED_TIME_FRACTION, _RESERVED_SECONDS = 0.03, 2
#: A dataset is small below either row count, unless it reaches ``_LARGE_DATASET_ROWS``.
_SMALL_DATASET_ROWS, _SMALL_DATASET_ROWS_PER_CLASS = 1_000, 40
_LARGE_DATASET_ROWS = 20_000
#: Fractions of the remaining time for a network that is trained before the encoder, and after it.
_PRE_ENCODER_TIME_FRACTION, _POST_ENCODER_TIME_FRACTION = 0.3, 0.6
_LONG_TEXT_CHARACTERS = 400
_SHORT_TEXT_NETWORKS, _LONG_TEXT_NETWORKS = ("dpcnn", "rcnn", "textcnn"), ("han", "dpcnn", "textcnn")
#: A faster model is preferred unless its cross-entropy exceeds the lowest by more than this fraction.
_RELATIVE_LOSS_MARGIN = 0.02
_MAX_CASCADE_ACCURACY_DROP = 0.001
#: The search ends if ``ngram`` reaches this score on at least this many validation rows.
_EARLY_STOP_SCORE, _EARLY_STOP_MIN_ROWS = 0.995, 100
#: torch reports a failed CPU or MPS allocation as a plain RuntimeError, which only its message identifies.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")


class AutoSettings(Settings):
    """`auto`"""

    min_speed: float = Field(0, ge=0)
    """The minimum prediction speed on this machine, in texts per second."""
    encoder: str | None = None
    """The encoder to try. Unset: the best one for the data's language that fits the time limit."""
    device: Literal["auto", "cpu", "cuda"] | None = None
    """The training device of the neural networks. Unset: `auto`."""
    members: list[dict[str, Any]] | None = Field(None, min_length=2)
    """Written to saved recipes: the models to train and combine, with no search and no time limit."""
    least_accuracy: float | None = None
    """Written to saved recipes: the validation accuracy that a cascade of `members` must reach. Unset: an ensemble."""
    costs: list[float] | None = None
    """Written to saved recipes: each member's seconds per text. Unset: measured."""
    residual_rows: tuple[PositiveInteger, PositiveInteger] | None = None
    """Written to saved recipes: the numbers of training and validation rows on which the second of `members` learns to
    correct the first. Unset: the members are trained independently."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        for key in values:
            if key not in cls.model_fields:
                raise WenleiError(
                    f"auto has no setting '{key}'. For a setting of one model, also pass `model`. "
                    + suggest_name(key, list(cls.model_fields))
                )
        return super().parse(values, owner)


def search_best_model(data: TrainingData, settings: AutoSettings, deadline: float) -> Model:
    """Fit candidate models until ``deadline``, and return the best single model, ensemble or cascade."""
    if settings.members and settings.costs and len(settings.costs) != len(settings.members):
        raise WenleiError(
            f"The recipe has {len(settings.costs)} costs for {len(settings.members)} members. Give one for each."
        )
    search = _ModelSearch(data, settings, deadline)
    if settings.members:
        return search.reproduce_combined_model(settings.members)
    if data.has_pairs or not data.label_space.task.is_classification:  # Only encoders support these.
        search.fit_encoder()
        return search.get_only_model()

    baseline = search.fit_recipe({"model": "ngram"})
    score = get_primary_score(baseline) or 0
    if score >= _EARLY_STOP_SCORE and baseline.manifest.held_out_rows >= _EARLY_STOP_MIN_ROWS:
        logger.info("Stopped the search, since the validation score is at least %.1f%%.", 100 * _EARLY_STOP_SCORE)
    else:
        search.fit_neural_models()
    candidates = search.build_candidates()
    selected = select_best_candidate(candidates, settings.min_speed)
    if selected.speed < settings.min_speed:
        logger.warning("No model reaches min_speed=%g on this machine. Selected the fastest.", settings.min_speed)
    return attach_trials(selected, candidates)


def select_best_candidate(candidates: Sequence[Candidate], min_speed: float = 0) -> Candidate:
    """Among the candidates that reach ``min_speed``, return the fastest whose loss is within 2 % of the lowest.

    If none reaches ``min_speed``, return the fastest.
    """
    if eligible := [candidate for candidate in candidates if candidate.speed >= min_speed]:
        max_loss = (1 + _RELATIVE_LOSS_MARGIN) * min(candidate.loss for candidate in eligible)
        candidates = [candidate for candidate in eligible if candidate.loss <= max_loss]
    return max(candidates, key=lambda candidate: candidate.speed)


@contextmanager
def _skip_on_recoverable_error(description: str) -> Iterator[None]:
    """Log and suppress invalid input and out-of-memory errors. Any other error is a bug, and propagates."""
    try:
        yield
    except (WenleiError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES):
            raise
        logger.warning("Skipped %s. %s", description, str(error) or "Out of memory.")


class _ModelSearch:
    """On a small dataset, all models are validated on the same folds. Otherwise they share one dev set."""

    def __init__(self, data: TrainingData, settings: AutoSettings, deadline: float) -> None:
        self.data, self.settings, self.deadline = data, settings, deadline
        self.results: list[ValidatedModel] = []
        self.is_small_dataset = _is_small_classification_dataset(data) and all(
            get_model_spec(name).can_cross_validate(member_settings)
            for name, member_settings in map(self._parse_recipe, settings.members or ())
        )
        #: The validation rows that were deferred to a residual encoder, if the last result is one.
        self._deferred_indices: np.ndarray | None = None
        self._downloader = EncoderDownloader()
        self._split_data = data if self.is_small_dataset else data.ensure_validation_set(settings.seed)
        self._dev_row_count = settings.dev_rows or len(self._split_data.dev or data.train)

    @property
    def remaining_seconds(self) -> float:
        seconds = self.deadline + self._downloader.elapsed_seconds - monotonic()
        return (1 - _RESERVED_TIME_FRACTION) * seconds - _RESERVED_SECONDS

    def fit_recipe(self, recipe: dict[str, Any], seconds: float | None = None) -> Model:
        name, settings = self._parse_recipe(recipe)
        # Setting dev_rows gives every model the same order of dev rows, so a smaller sample is a subset of a larger.
        sampled_settings = settings.apply_defaults(dev_rows=self._dev_row_count)
        run_options = RunOptions(deadline=None if seconds is None else monotonic() + seconds)
        result = fit_and_validate_model(self._split_data, name, sampled_settings, run_options)
        if (score := get_primary_score(result.model)) is not None:
            manifest, metric = result.model.manifest, self.data.label_space.task.primary_metric
            logger.info(
                "%s: %s %.1f%% on %d rows.", describe_model(manifest), metric, 100 * score, manifest.held_out_rows
            )
        if name == "ngram" and (self._split_data is not self.data or settings != sampled_settings):
            result = result._replace(model=fit_model(self.data, name, settings))  # Refitting on all rows is cheap.
        self.results.append(result)
        if result.interrupted:
            self.deadline = monotonic() - self._downloader.elapsed_seconds
        return result.model

    def reproduce_combined_model(self, recipes: Sequence[dict[str, Any]]) -> Model:
        settings = self.settings
        if settings.residual_rows is None:
            for recipe in recipes:
                self.fit_recipe(recipe)
        else:
            if [recipe.get("model") for recipe in recipes] != ["ngram", "bert"] or not self._supports_residual_encoder:
                raise WenleiError(
                    "residual_rows requires the members ngram and bert, and a single-label dataset with a validation "
                    "split. For this data, train without the recipe."
                )
            self.fit_recipe(recipes[0])
            self._fit_residual_recipe(recipes[0], recipes[1], settings.residual_rows)
        builder, members = self.build_members()
        candidate = builder.combine_members(members, settings.least_accuracy, settings.costs)
        return self._record_residual_rows(candidate).model

    def fit_neural_models(self) -> None:
        """Fit an encoder and, on a large dataset, one network before it.

        If no encoder can be fine-tuned, fit the remaining networks, whose different errors improve an ensemble.
        """
        names: tuple[str, ...] = ()
        if not self.is_small_dataset:
            has_long_texts = np.median([len(text) for text in self.data.train.texts]) > _LONG_TEXT_CHARACTERS
            names = _LONG_TEXT_NETWORKS if has_long_texts else _SHORT_TEXT_NETWORKS
        pre_encoder_count = 1 if len(self.data.train) >= _LARGE_DATASET_ROWS else 0
        try:
            with _skip_on_recoverable_error("the neural models"):
                with _skip_on_recoverable_error("the residual encoder"):
                    if self.fit_residual_encoder():
                        return
                self._fit_networks(names[:pre_encoder_count], _PRE_ENCODER_TIME_FRACTION)
                encoder_model = None
                with _skip_on_recoverable_error("the encoders"):
                    encoder_model = self.fit_encoder()
                if encoder_model is None or encoder_model.manifest.settings["freeze"] == "all":
                    self._fit_networks(names[pre_encoder_count:], _POST_ENCODER_TIME_FRACTION)
        except KeyboardInterrupt:
            logger.warning("Interrupted. Selecting among the finished models.")

    def fit_residual_encoder(self) -> bool:
        """Fit a residual encoder if that is the best use of the time on this CPU. Return whether one was fitted."""
        has_time = self.remaining_seconds >= _MIN_NETWORK_SECONDS
        if not has_time or not self._supports_residual_encoder or self.settings.augment:
            return False
        with require_extra("train"):
            from wenlei.neural.devices import DeviceContext
            from wenlei.neural.pretrained.loading import load_config

        device_context = DeviceContext(self.settings.device)
        if device_context.device.type != "cpu" or device_context.world_size > 1:
            return False
        requested_encoder = None
        if self.settings.encoder:
            config = load_config(self._downloader.download_encoder(self.settings.encoder))
            if config.model_type != "bert" or config.max_position_embeddings < RESIDUAL_MAX_LENGTH:
                return False
            requested_encoder = EncoderCandidate(self.settings.encoder, config.hidden_size, config.num_hidden_layers)
        peak_flops, min_speed = device_context.measure_flops(), self.settings.min_speed
        recipe = plan_residual_encoder(self.data, peak_flops, self.remaining_seconds, requested_encoder, min_speed)
        if recipe is None:
            return False
        recipe["encoder"] = self._downloader.download_encoder_or_substitute(recipe["encoder"])
        self._fit_residual_recipe({"model": "ngram"}, recipe)
        return True

    def fit_encoder(self) -> Model | None:
        """Fit the best encoder that the time limit and ``min_speed`` allow, if there is one."""
        if self.results and self.remaining_seconds < _MIN_NETWORK_SECONDS:
            logger.info("Skipped the encoders, since too little of `time` remains.")
            return None
        with require_extra("train"):
            from wenlei.neural.devices import DeviceContext
            from wenlei.neural.pretrained.loading import load_config

        peak_flops = DeviceContext(self.settings.device).measure_flops()
        requested_encoder = None
        if self.settings.encoder:
            config = load_config(self._downloader.download_encoder(self.settings.encoder))
            requested_encoder = EncoderCandidate(self.settings.encoder, config.hidden_size, config.num_hidden_layers)
        recipe = self._plan_encoder(peak_flops, requested_encoder, cached_only=False)
        if recipe is None:
            logger.info("Skipped the encoders: on this hardware, none meets both `time` and min_speed.")
            return None
        try:
            recipe["encoder"] = self._downloader.download_encoder_or_substitute(recipe["encoder"])
        except WenleiError:
            if (recipe := self._plan_encoder(peak_flops, requested_encoder, cached_only=True)) is None:
                raise
        return self.fit_recipe(recipe, max(self.remaining_seconds, 1))

    def build_members(self) -> tuple[EnsembleBuilder, list[EnsembleMember]]:
        if self._deferred_indices is not None:
            return build_cascade_members(self.results[0], self.results[1], self._deferred_indices, self.settings)
        # `dev_rows` and the time limit can each leave a model with a subset of the validation rows.
        shared_indices = reduce(np.intersect1d, (result.validation_indices for result in self.results))
        selections = [np.searchsorted(result.validation_indices, shared_indices) for result in self.results]
        examples = self.results[0].validation_examples.take(selections[0])
        builder = EnsembleBuilder(examples, self.settings, self.results[-1].model.manifest.cross_validated)
        members = []
        for result, row_indices in zip(self.results, selections, strict=True):
            assert result.validation_output is not None
            members.append(builder.build_member(result.model, result.validation_output.take(row_indices)))
        return builder, members

    def build_candidates(self) -> list[Candidate]:
        """Return each model, and an ensemble and a cascade of the first 2, 3, ... models in training order."""
        builder, members = self.build_members()
        if self._deferred_indices is not None:  # A residual encoder is validated only as the last stage of a cascade.
            min_accuracy = builder.combine_members(members).score - _MAX_CASCADE_ACCURACY_DROP
            cascade = self._record_residual_rows(builder.combine_members(members, min_accuracy))
            return [builder.evaluate_member(members[0]), cascade]
        candidates = list(map(builder.evaluate_member, members))
        for member_count in range(2, len(members) + 1):
            ensemble = builder.combine_members(members[:member_count])
            candidates.append(ensemble)
            # A small dataset has too few rows to fit reliable thresholds.
            if self.data.label_space.task.is_single_label and not self.is_small_dataset:
                min_accuracy = ensemble.score - _MAX_CASCADE_ACCURACY_DROP
                candidates.append(builder.combine_members(members[:member_count], min_accuracy))
        return candidates

    def get_only_model(self) -> Model:
        """Return the result of a search that fitted one model, with a warning if it is slower than ``min_speed``."""
        (result,) = self.results
        min_speed = self.settings.min_speed
        if min_speed and (speed := measure_speed(result.model, result.validation_examples)) < min_speed:
            logger.warning(
                "The model predicts %.0f texts per second on this machine, below min_speed=%g. "
                "Pass `model='bert'` with fewer layers.",
                speed,
                min_speed,
            )
        return result.model

    @property
    def _supports_residual_encoder(self) -> bool:
        is_single_label = self.data.label_space.task.is_single_label and not self.data.has_pairs
        return is_single_label and not self.is_small_dataset and not self._split_data.is_validation_disabled

    def _fit_residual_recipe(
        self, first_recipe: dict[str, Any], recipe: dict[str, Any], row_counts: tuple[int, int] | None = None
    ) -> None:
        """Fit an encoder to the residual of the first result. Without ``row_counts``, the time limit sets them."""
        residual = build_residual_data(self._split_data, self.results[0], self._parse_recipe(first_recipe)[1])
        if row_counts is None:
            run_options = RunOptions(deadline=monotonic() + self.remaining_seconds)
        else:
            residual, run_options = residual.take_prefixes(*row_counts), RunOptions()
        name, settings = self._parse_recipe(recipe | RESIDUAL_OVERRIDES)
        self.results.append(fit_and_validate_model(residual.data, name, settings, run_options))
        self._deferred_indices = residual.deferred_indices

    def _record_residual_rows(self, candidate: Candidate) -> Candidate:
        """Add the row counts of a residual encoder, if there is one, to the candidate's recipe."""
        if self._deferred_indices is None:
            return candidate
        encoder_manifest, manifest = self.results[1].model.manifest, candidate.model.manifest
        row_counts = [encoder_manifest.training_rows, encoder_manifest.held_out_rows]
        manifest = manifest.model_copy(update={"settings": manifest.settings | {"residual_rows": row_counts}})
        return candidate._replace(model=Model(manifest, candidate.model.files))

    def _fit_networks(self, names: Sequence[str], time_fraction: float) -> None:
        for name in names:
            if (seconds := time_fraction * self.remaining_seconds) > _MIN_NETWORK_SECONDS:
                self.fit_recipe({"model": name}, seconds)

    def _plan_encoder(
        self, peak_flops: float, requested_encoder: EncoderCandidate | None, *, cached_only: bool
    ) -> dict[str, Any] | None:
        """Prefer fine-tuning to a frozen encoder, except on a small dataset."""
        with require_extra("train"):
            from wenlei.neural.pretrained.hub import find_cached_encoder

        for frozen in (True,) if self.is_small_dataset else (False, True):
            recipe = plan_encoder(
                self.data,
                peak_flops,
                self.remaining_seconds - _MIN_NETWORK_SECONDS / 2,
                frozen,
                requested_encoder,
                self.settings.min_speed,
                lambda name: not cached_only or bool(find_cached_encoder(name)),
            )
            if recipe is not None:
                return recipe
        return None

    def _parse_recipe(self, recipe: dict[str, Any]) -> tuple[str, Settings]:
        """Return the model name, and the recipe's settings over those that the user set for all models."""
        values = self.settings.model_dump(include=set(Settings.model_fields) & self.settings.model_fields_set) | recipe
        name = str(values.pop("model", None))
        if name == AUTO:
            raise WenleiError("A member of this recipe is itself an ensemble. Train each member, and combine them.")
        if self.settings.device and get_model_spec(name).is_neural:
            values["device"] = self.settings.device
        return name, parse_model_settings(name, values)


def _is_small_classification_dataset(data: TrainingData) -> bool:
    row_limit = min(max(_SMALL_DATASET_ROWS, _SMALL_DATASET_ROWS_PER_CLASS * len(data.classes)), _LARGE_DATASET_ROWS)
    return len(data.train) < row_limit and data.label_space.task.is_classification and not data.has_pairs
