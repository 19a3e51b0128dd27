"""The interface of token encoders: tokenizers that convert texts to the token ids that a network takes.

A chunk is one input sequence of a network: a text or one part of a long text, with its special tokens.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

#: Placeholder ids in a template, for the tokens of the first and the second text. Real token ids are not negative.
FIRST_TEXT, SECOND_TEXT = -1, -2


class TokenSequences(NamedTuple):
    """The concatenated tokens of a batch. Those of text ``i`` are at ``offsets[i]:offsets[i + 1]``."""

    #: (tokens, 2): the token id, and the id of the bigram that ends with the token (0 if there is none).
    ids: np.ndarray
    #: (texts + 1,)
    offsets: np.ndarray
    #: (tokens, 2): each token's character span in its original text. ``None`` unless ``return_offsets`` is true.
    spans: np.ndarray | None = None

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)


class TokenEncoder(Protocol):
    @property
    def unknown_id(self) -> int: ...

    def __call__(self, texts: Sequence[str], return_offsets: bool = False) -> TokenSequences:
        """Encode ``texts`` without special tokens or truncation. ``return_offsets`` fills the result's ``spans``."""

    def get_template(self, pair: bool) -> list[tuple[int, int]]:
        """Return the layout of a chunk as (token id, segment id) entries, such as ``[CLS] FIRST_TEXT [SEP]``.

        ``pair`` selects the layout for two texts. The list is empty if a chunk consists of the text's tokens alone.
        """

    def save(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the JSON config and the file contents to store in a model directory."""
