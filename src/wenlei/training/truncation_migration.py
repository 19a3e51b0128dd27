"""Migrating a format 1 model that truncated by default, so that continued training reads every token."""

from __future__ import annotations

import logging

from wenlei.inference import ensemble
from wenlei.inference.model import Model

logger = logging.getLogger(__name__)


def remove_default_truncation(model: Model) -> Model:
    """Return ``model`` with the same weights, reading long texts and long second texts in windows.

    Format 1 does not record whether ``long=head-tail`` was a default, so it counts as one wherever it could have been.
    Later models have ``window_pairs`` in their pipeline, and truncate only on request.
    """
    manifest = model.manifest
    if manifest.scorer == "ensemble":
        predictor = model.predictor
        assert isinstance(predictor, ensemble.EnsemblePredictor)
        members = [remove_default_truncation(member) for member in predictor.members]
        if members == list(predictor.members):
            return model
        artifact = ensemble.build_ensemble_artifact(members, model.classes_, predictor.stages)
        return Model(manifest.model_copy(update={"config": artifact.config}), {**model.files, **artifact.files})
    if manifest.scorer != "network" or "window_pairs" in manifest.config["pipeline"]["reading"]:
        return model

    config, changes = dict(manifest.config), {}
    if (manifest.settings["long"], manifest.settings["combine"]) == ("head-tail", "mean"):
        logger.info("The `start_from` model now reads whole texts. Pass `long='head-tail'` to keep truncating them.")
        changes = {"long": "windows", "combine": "logsumexp"}
        config |= {"settings": config["settings"] | changes, "single_window_head": True}
    strategy = config["settings"]["long"]
    chunking_config = config["pipeline"]["reading"] | {
        "long": strategy,
        "window_pairs": not strategy.startswith("head"),
    }
    config["pipeline"] = config["pipeline"] | {"reading": chunking_config}
    return Model(manifest.model_copy(update={"config": config, "settings": manifest.settings | changes}), model.files)
