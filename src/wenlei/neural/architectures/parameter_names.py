"""Migration of the parameter names in the weights of model format 1."""

from __future__ import annotations

import re

# (Pattern of a format 1 name, replacement). No pattern matches a current name.
_FORMAT_1_RENAMES = (
    (r"^network\.body\.", "network.backbone."),
    (r"^network\.reader\.", "network.document_encoder."),
    (r"^network\.words\.", "network.word_encoder."),
    (r"^network\.tokens\.", "network.token_embedding."),
    (r"^network\.bigrams\.", "network.bigram_embedding."),
    (r"^network\.widen\.", "network.region_projection."),
    (r"^network\.pooling\.shares$", "network.pooling.layer_logits"),
    (r"\.stacks\.(\d)\.start$", r".directions.\1.initial_state"),
    (r"\.stacks\.(\d)\.rnn\.", r".directions.\1.rnn."),
)


def migrate_parameter_name(stored_name: str) -> str:
    """Return the ``state_dict`` key for a stored weight of any format. ONNX graphs keep using the stored names."""
    name = stored_name
    for pattern, replacement in _FORMAT_1_RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
