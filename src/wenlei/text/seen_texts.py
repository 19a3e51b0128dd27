"""The set of texts that a model was trained on, stored as fingerprints."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wenlei.protocols import ModelFiles
from wenlei.text.fingerprints import compute_alphanumeric_fingerprints, compute_fingerprints, match_fingerprints

SEEN_TEXTS_FILES = ("fingerprints.bin", "rows.bin", "labeled_rows.bin")
_STORED_DTYPE = "<u8"
_LABEL_BITS = np.uint64(32)


@dataclass(frozen=True)
class SeenTexts:
    fingerprints: np.ndarray
    #: Format 1 stored coarser fingerprints, which cannot be converted. Models derived from one inherit them.
    alphanumeric_fingerprints: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    #: The hash of each row's text and labels, including held-out rows. Format 1 has none.
    row_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def from_files(cls, files: ModelFiles) -> SeenTexts:
        return cls(*(np.frombuffer(files.get(name, b""), _STORED_DTYPE) for name in SEEN_TEXTS_FILES))

    @classmethod
    def from_union(cls, parts: Iterable[SeenTexts]) -> SeenTexts:
        arrays = zip(*(part._get_arrays() for part in parts), strict=True)
        return cls(*map(np.concatenate, arrays))

    def to_files(self) -> dict[str, bytes]:
        arrays = zip(SEEN_TEXTS_FILES, self._get_arrays(), strict=True)
        return {name: np.unique(array).astype(_STORED_DTYPE).tobytes() for name, array in arrays if len(array)}

    def contains(self, texts: Sequence[str], pairs: Sequence[str] | None = None) -> np.ndarray:
        """Return a boolean for each text."""
        is_seen = match_fingerprints(compute_fingerprints(texts, pairs), self.fingerprints)
        if len(self.alphanumeric_fingerprints):
            is_seen |= match_fingerprints(
                compute_alphanumeric_fingerprints(texts, pairs), self.alphanumeric_fingerprints
            )
        return is_seen

    def add_rows(self, fingerprints: np.ndarray, row_hashes: np.ndarray) -> SeenTexts:
        """Return the union with the given rows, whose labels replace the earlier labels of the same texts."""
        is_replaced = match_fingerprints(self.row_hashes >> _LABEL_BITS, row_hashes >> _LABEL_BITS)
        retained = replace(self, row_hashes=self.row_hashes[~is_replaced])
        return SeenTexts.from_union([retained, SeenTexts(fingerprints, row_hashes=row_hashes)])

    def _get_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.fingerprints, self.alphanumeric_fingerprints, self.row_hashes


def combine_row_hashes(fingerprints: np.ndarray, label_hashes: np.ndarray) -> np.ndarray:
    """Return a hash of each text and its uint32 label hash. The high 32 bits depend only on the text."""
    return fingerprints ^ label_hashes
