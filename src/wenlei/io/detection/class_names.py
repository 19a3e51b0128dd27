"""The class names that Hugging Face datasets store beside their integer ``ClassLabel`` columns."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

_METADATA_KEY = "huggingface"


def read_class_names(data: Any) -> dict[str, list[str]]:
    """Return the names of each ``ClassLabel`` column of a dataset, an Arrow table, or a Parquet file or directory."""
    class_names = {}
    # The metadata is optional. If the source itself is unreadable, its reader reports that.
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError):
        for column_name, feature in _read_features(data).items():
            item_feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item_feature, dict) and item_feature.get("_type") == "ClassLabel":
                class_names[column_name] = list(map(str, item_feature["names"]))
    return class_names


def _read_features(data: Any) -> dict[str, Any]:
    if hasattr(data, "with_format"):
        return data.features.to_dict()
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        path = min(path.glob("*.parquet"), default=path) if path.is_dir() else path
        if path.suffix.lower() != ".parquet" or not path.is_file():
            return {}
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)[_METADATA_KEY]
    elif hasattr(data, "to_batches"):
        metadata = data.schema.metadata[_METADATA_KEY.encode()]
    else:
        return {}
    return json.loads(metadata)["info"]["features"]
