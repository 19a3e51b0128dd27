"""Several models as one predictor: an ensemble, or a cascade that passes only uncertain texts to slower members."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wenlei.data.dataset import Label, take_items
from wenlei.data.examples import map_labels_to_class_indices
from wenlei.inference.manifest import Manifest
from wenlei.inference.model import Model
from wenlei.protocols import Attribution, ModelArtifact, ModelFiles, ModelOutput, NoveltySignal, Predictor
from wenlei.text.seen_texts import SEEN_TEXTS_FILES

#: Added to probabilities before the logarithm, so that no single member can rule out a class.
_PROBABILITY_EPSILON = 1e-7
#: A text with a higher novelty, in standard deviations, goes to the next stage however confident this one is.
_MAX_EXIT_NOVELTY = 1.5


class CascadeStage(NamedTuple):
    """A weighted sum of the log probabilities of the first ``len(weights)`` members. An ensemble has one stage."""

    weights: list[float]
    #: The lowest confidence at which a text exits at this stage.
    threshold: float = 0.0


def compute_aligned_log_probabilities(model: Model, output: ModelOutput, labels: Sequence[Label]) -> ModelOutput:
    """Return a member's calibrated log probabilities (log odds if multi-label), in the order of ``labels``.

    The novelty signals are standardized, so that those of several members can be added. They are zero for a member
    without an out-of-scope score.
    """
    class_indices = map_labels_to_class_indices(labels, model.classes_)
    column_order = [class_indices[label] for label in labels]
    probabilities = model.decision_rule.compute_probabilities(output)[:, column_order].astype(np.float32)
    task = model.label_space.classification_task
    scorer, novelty = model.decision_rule.out_of_scope_scorer, NoveltySignal.allocate(len(probabilities))
    if scorer is not None and output.novelty is not None:
        novelty = scorer.standardize_signals(output.novelty)
    return ModelOutput(task.invert_activation(probabilities, _PROBABILITY_EPSILON), output.has_known_features, novelty)


def find_familiar_rows(has_known_features: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """Return whether a stage's confidence in each row can be trusted. ``novelty`` is the sum over its members."""
    return has_known_features & (novelty.sum(-1) <= _MAX_EXIT_NOVELTY)


def compute_confidence(logits: np.ndarray) -> np.ndarray:
    """Return each row's highest softmax probability."""
    return 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)


def select_exit_stage(confidence: np.ndarray, thresholds: np.ndarray, is_familiar: np.ndarray) -> np.ndarray:
    """Return the index of the first cascade stage at which each row can exit, or else the last index.

    Args:
        confidence: (stages, rows), from ``compute_confidence``.
        thresholds: (stages,).
        is_familiar: (stages, rows), from ``find_familiar_rows``.
    """
    can_exit = _can_exit(confidence, thresholds[:, None], is_familiar)
    can_exit[-1] = True
    return can_exit.argmax(0)


def _can_exit(confidence: np.ndarray, threshold: float | np.ndarray, is_familiar: np.ndarray) -> np.ndarray:
    """The routing rule, for both fitting and prediction."""
    return (confidence >= threshold) & is_familiar


def build_ensemble_artifact(
    members: Sequence[Model], labels: Sequence[Label], stages: Sequence[CascadeStage]
) -> ModelArtifact:
    manifests = [member.manifest.model_dump(mode="json", exclude={"files"}) for member in members]
    files = {
        f"{member_index}/{name}": content
        for member_index, member in enumerate(members)
        for name, content in member.files.items()
        if name not in SEEN_TEXTS_FILES
    }
    config = {"members": manifests, "labels": list(labels), "stages": list(map(list, stages))}
    return ModelArtifact("ensemble", config, files)


class EnsemblePredictor(Predictor):
    def __init__(self, artifact: ModelArtifact, device: str = "auto") -> None:
        self.members = [
            _load_member(manifest, artifact.files, f"{member_index}/", device)
            for member_index, manifest in enumerate(artifact.config["members"])
        ]
        self.labels: list[Label] = artifact.config["labels"]
        self.stages = [CascadeStage(*stage) for stage in artifact.config["stages"]]

    def compute_logits(self, texts: list[str], pairs: list[str] | None) -> ModelOutput:
        output, _ = self.route_texts(texts, pairs)
        return output

    def route_texts(self, texts: list[str], pairs: list[str] | None) -> tuple[ModelOutput, np.ndarray]:
        """Return the output and the exit stage of each text. A member runs only on the texts that reach it."""
        logits = np.empty((len(texts), len(self.labels)), np.float32)
        has_known_features = np.zeros(len(texts), np.bool_)
        novelty = NoveltySignal.allocate(len(texts))
        exit_stages = np.empty(len(texts), np.int64)
        row_indices = np.arange(len(texts))
        member_logits: list[np.ndarray] = []  # For the rows in `row_indices`.
        for stage_index, stage in enumerate(self.stages):
            stage_texts, stage_pairs = take_items(texts, row_indices), pairs and take_items(pairs, row_indices)
            for member in self.members[len(member_logits) : len(stage.weights)]:
                output = member.compute_logits(stage_texts, stage_pairs)
                output = compute_aligned_log_probabilities(member, output, self.labels)
                member_logits.append(output.logits)
                novelty[row_indices] += output.novelty
                has_known_features[row_indices] |= output.has_known_features
            logits[row_indices] = sum(map(np.multiply, stage.weights, member_logits))
            exit_stages[row_indices] = stage_index
            confidence = compute_confidence(logits[row_indices])
            is_familiar = find_familiar_rows(has_known_features[row_indices], novelty[row_indices])
            is_remaining = ~_can_exit(confidence, stage.threshold, is_familiar)
            if not is_remaining.any():
                break
            row_indices = row_indices[is_remaining]
            member_logits = [values[is_remaining] for values in member_logits]
        return ModelOutput(logits, has_known_features, novelty), exit_stages

    def compute_attribution(
        self, text: str, pair: str | None, class_index: int, is_single_label: bool
    ) -> Attribution | None:
        """A cascade uses the last member of the exit stage. An ensemble uses the model-agnostic method."""
        if len(self.stages) == 1:
            return None
        _, exit_stages = self.route_texts([text], None if pair is None else [pair])
        member = self.members[len(self.stages[exit_stages[0]].weights) - 1]
        label = self.labels[class_index]
        member_label = member.classes_[map_labels_to_class_indices([label], member.classes_)[label]]
        highlights = member.explain(text, pair, label=member_label)["spans"]
        spans = np.array([(highlight["start"], highlight["end"]) for highlight in highlights], np.int64).reshape(-1, 2)
        return Attribution(spans, np.array([highlight["weight"] for highlight in highlights]))


def _load_member(manifest_fields: dict[str, Any], files: ModelFiles, prefix: str, device: str) -> Model:
    member_files = {name.removeprefix(prefix): content for name, content in files.items() if name.startswith(prefix)}
    member = Model(Manifest.model_validate(manifest_fields), member_files, device)
    _ = member.predictor  # Fail now if the member cannot run.
    return member
