"""The human-readable files of a model directory: the model card and the training recipe."""

from __future__ import annotations

import json

import tomli_w

from wenlei.inference.manifest import Manifest

_MAX_LISTED_LABELS = 50


def render_model_documents(manifest: Manifest) -> dict[str, str]:
    """Return the contents by file name."""
    scores = "".join(f"- {name}: {value:.4f}\n" for name, value in manifest.scores.items())
    # Labels are the user's text: as one line of JSON in an indented block, none can become markup.
    labels = json.dumps(manifest.labels[:_MAX_LISTED_LABELS], ensure_ascii=False)
    card = f"""# A wenlei model: {manifest.model}, {manifest.task}

Trained on {manifest.training_rows:,} rows. Its scores apply only to texts from a similar distribution.

Labels ({min(len(manifest.labels), _MAX_LISTED_LABELS)} of {len(manifest.labels):,}):

    {labels}

Scores on {manifest.held_out_rows:,} validation rows, which were also used for tuning:

{scores}
To use it:

    wenlei predict MODEL_DIRECTORY --text "..."

To train it again:

    wenlei train DATA --config MODEL_DIRECTORY/recipe.toml -o NEW_DIRECTORY
"""
    return {"README.md": card, "recipe.toml": tomli_w.dumps(manifest.recipe)}
