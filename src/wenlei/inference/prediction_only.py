"""Prediction-only copies of models, which store the large matrices of each network in 8 bits."""

from __future__ import annotations

from wenlei.inference.backends import INT8_GRAPH, add_int8_reference, read_int8_reference
from wenlei.inference.weight_storage import compress_weights
from wenlei.protocols import ModelArtifact


def compress_for_prediction(artifact: ModelArtifact) -> ModelArtifact:
    """Compress a network, or each network of an ensemble. A linear model is returned unchanged."""
    if artifact.kind == "ensemble":
        return _compress_members(artifact)
    if artifact.kind != "network":
        return artifact
    compressed = compress_weights(artifact, prediction_only=True)
    if INT8_GRAPH not in artifact.config["graphs"]:
        return compressed
    # The reference output changes with the weights.
    reference = read_int8_reference(artifact)
    return add_int8_reference(compressed, reference["ids"], reference["lengths"])


def _compress_members(artifact: ModelArtifact) -> ModelArtifact:
    files, manifests = dict(artifact.files), []
    for member_index, manifest in enumerate(artifact.config["members"]):
        prefix = f"{member_index}/"
        member_files = {name.removeprefix(prefix): files.pop(name) for name in list(files) if name.startswith(prefix)}
        member = compress_for_prediction(ModelArtifact(manifest["scorer"], manifest["config"], member_files))
        files |= {prefix + name: content for name, content in member.files.items()}
        manifests.append(manifest | {"config": member.config})
    return ModelArtifact(artifact.kind, artifact.config | {"members": manifests}, files)
