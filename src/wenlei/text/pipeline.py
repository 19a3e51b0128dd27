"""A network's preprocessing, from texts to chunks of token ids. It is saved with the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from wenlei.protocols import ModelFiles
from wenlei.text.chunking import (
    ChunkIndices,
    TokenRanges,
    align_windows,
    build_token_ranges,
    get_text_ranges,
    pack_ranges,
    split_into_sentences,
    split_into_windows,
    split_pair_budget,
    truncate_to_head,
    truncate_to_head_and_tail,
)
from wenlei.text.keywords import KeywordSelector
from wenlei.text.normalization import CharacterNormalizer
from wenlei.text.token_encoder import FIRST_TEXT, SECOND_TEXT, TokenEncoder, TokenSequences
from wenlei.utils.ragged import build_padded_indices, compute_offsets, concatenate_ranges, sum_segments

#: The value of ``ChunkBatch.source_token_indices`` for special tokens and the tokens of a second text.
SPECIAL_TOKEN_INDEX = -1
_STRATEGIES_NEEDING_OFFSETS = ("head-keywords", "sentences", "packs")


@dataclass(frozen=True)
class ChunkingConfig:
    """How a text is split into chunks. The field names are stored in saved models."""

    #: The long-text strategy: head, head-tail, head-keywords, windows, sentences or packs.
    long: str
    #: The maximum token count of a chunk, including special tokens.
    max_length: int
    #: The fraction of a window that the next window repeats.
    overlap: float = 0.0
    #: Whether the second text precedes the first, as a question precedes its passage.
    pair_first: bool = False
    #: Whether a long second text is split into windows. If not, it is truncated, as in every format 1 model.
    window_pairs: bool = False


class ChunkBatch(NamedTuple):
    """The concatenated chunks of a batch of texts."""

    #: (tokens, 2): the token id, and the bigram id (``Vocabulary``) or the segment id (``SubwordEncoder``).
    ids: np.ndarray
    #: (chunks + 1,): the tokens of chunk ``i`` are at ``offsets[i]:offsets[i + 1]``.
    offsets: np.ndarray
    #: (texts + 1,): the chunks of text ``i`` are ``text_offsets[i]:text_offsets[i + 1]``.
    text_offsets: np.ndarray
    #: (tokens,): each token's index in ``sequences``, or ``SPECIAL_TOKEN_INDEX``.
    source_token_indices: np.ndarray
    #: The tokens of the first texts, before chunking.
    sequences: TokenSequences
    #: The number of rows whose second text was truncated.
    truncated_pair_count: int

    def describe_truncation(self, config: ChunkingConfig) -> list[str]:
        """Return a warning message for each kind of truncation in this batch."""
        messages = []
        kept_lengths = lengths = self.sequences.lengths
        if config.long.startswith("head"):
            is_text_token = self.source_token_indices != SPECIAL_TOKEN_INDEX
            kept_lengths = sum_segments(is_text_token, self.offsets[self.text_offsets])
        if truncated_count := np.count_nonzero(kept_lengths < lengths):
            messages.append(
                f"long={config.long} reads {kept_lengths.sum() / lengths.sum():.1%} of the text, since "
                f"{truncated_count:,} of {len(lengths):,} texts are over {config.max_length} tokens. "
                "Train with `long='windows'` to avoid truncation."
            )
        if self.truncated_pair_count:
            messages.append(
                f"{self.truncated_pair_count:,} of {len(lengths):,} pairs have a truncated second text. "
                "Train with `long='windows'` to avoid truncation."
            )
        return messages

    def pad_chunks(self, chunk_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a network's inputs: padded ids of shape (chunks, longest length, 2), and lengths."""
        starts = self.offsets[chunk_indices]
        lengths = self.offsets[chunk_indices + 1] - starts
        return self.ids.take(build_padded_indices(starts, lengths), axis=0).astype(np.int64), lengths


@dataclass(frozen=True)
class TextPipeline:
    token_encoder: TokenEncoder
    chunking: ChunkingConfig
    #: Required by the ``head-keywords`` strategy.
    keywords: KeywordSelector | None = None

    def __call__(
        self, texts: Sequence[str], pairs: Sequence[str] | None = None, return_offsets: bool = False
    ) -> ChunkBatch:
        """Tokenize and chunk ``texts``, and add the second texts (``pairs``) and special tokens to each chunk."""
        sequences = self.token_encoder(texts, return_offsets or self.chunking.long in _STRATEGIES_NEEDING_OFFSETS)
        pair_sequences = self.token_encoder(pairs or [])
        pair_lengths = pair_sequences.lengths if pairs else np.zeros(len(texts), np.int64)
        template = self.token_encoder.get_template(pairs is not None)
        token_budget = self.chunking.max_length - sum(token_id >= 0 for token_id, _ in template)
        text_budgets, pair_budgets = split_pair_budget(sequences.lengths, pair_lengths, token_budget)

        # Both sets of ranges index `content_ids`: the selected tokens of the first texts, then the second texts.
        chunks = self._split_into_chunks(sequences, texts, text_budgets)
        content_ids = [sequences.ids[chunks.token_indices], pair_sequences.ids]
        text_token_count = len(chunks.token_indices)
        text_ranges = TokenRanges(compute_offsets(chunks.lengths)[:-1], chunks.lengths, chunks.text_indices)
        pair_ranges, truncated_pair_count = None, 0
        if pairs:
            pair_ranges, truncated_pair_count = self._split_pairs(pair_lengths, pair_budgets)
            pair_ranges = pair_ranges._replace(starts=pair_ranges.starts + text_token_count)
            text_ranges, pair_ranges = _align_ranges(text_ranges, pair_ranges)

        ids, lengths, content_indices = self._apply_template(template, content_ids, text_ranges, pair_ranges)
        source_indices = np.append(chunks.token_indices, SPECIAL_TOKEN_INDEX)
        return ChunkBatch(
            ids=ids,
            offsets=compute_offsets(lengths),
            text_offsets=np.searchsorted(text_ranges.text_indices, np.arange(len(texts) + 1)),
            source_token_indices=source_indices[np.minimum(content_indices, text_token_count)],
            sequences=sequences,
            truncated_pair_count=truncated_pair_count,
        )

    def _split_into_chunks(
        self, sequences: TokenSequences, texts: Sequence[str], token_budgets: np.ndarray
    ) -> ChunkIndices:
        match self.chunking.long:
            case "head-tail" | "windows" if (sequences.lengths <= token_budgets).all():
                ranges = get_text_ranges(sequences)
            case "head":
                return truncate_to_head(sequences, token_budgets)
            case "head-tail":
                return truncate_to_head_and_tail(sequences, token_budgets)
            case "windows":
                ranges = split_into_windows(get_text_ranges(sequences), token_budgets, self.chunking.overlap)
            case "sentences":
                ranges = split_into_windows(split_into_sentences(sequences, texts), token_budgets)
            case "packs":
                ranges = pack_ranges(split_into_sentences(sequences, texts), token_budgets)
            case _:
                assert self.keywords is not None
                return self.keywords.select_tokens(sequences, texts, token_budgets)
        return ranges.to_chunk_indices()

    def _split_pairs(self, lengths: np.ndarray, token_budgets: np.ndarray) -> tuple[TokenRanges, int]:
        """Return the token ranges of the second texts, and how many of those texts were truncated."""
        ranges = build_token_ranges(lengths)
        if self.chunking.window_pairs:
            return split_into_windows(ranges, token_budgets, self.chunking.overlap), 0
        return ranges._replace(lengths=np.minimum(lengths, token_budgets)), int((token_budgets < lengths).sum())

    def _apply_template(
        self,
        template: list[tuple[int, int]],
        content_ids: list[np.ndarray],
        text_ranges: TokenRanges,
        pair_ranges: TokenRanges | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ids of all chunks, the chunk lengths, and each token's index in the concatenated ``content_ids``.

        Special tokens are appended to the content, so that every template entry is a range of one array and a
        single gather builds all chunks. Their indices are past the end of the content.
        """
        special_ids = [token_id for token_id, _ in template if token_id >= 0] or [self.token_encoder.unknown_id]
        all_ids = np.concatenate([*content_ids, [(token_id, 0) for token_id in special_ids]], dtype=np.int32)
        starts, lengths = self._locate_entries(template, text_ranges, pair_ranges, len(all_ids) - len(special_ids))
        indices = concatenate_ranges(starts.ravel(), lengths.ravel())
        ids = all_ids[indices]
        if template:
            segment_ids = [segment_id for _, segment_id in template]
            ids[:, 1] = np.repeat(np.tile(segment_ids, len(lengths)), lengths.ravel())
        return ids, lengths.sum(1), indices

    def _locate_entries(
        self,
        template: list[tuple[int, int]],
        text_ranges: TokenRanges,
        pair_ranges: TokenRanges | None,
        special_index: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the length of each template entry in each chunk, with shape (chunks, entries).

        The special tokens are stored consecutively, from ``special_index``.
        """
        starts, lengths = np.zeros((2, len(text_ranges.starts), len(template) or 2), np.int64)
        if not template:
            starts[:, 0], lengths[:, 0] = text_ranges.starts, text_ranges.lengths
            # An empty text becomes one unknown token.
            starts[:, 1], lengths[:, 1] = special_index, text_ranges.lengths == 0
            return starts, lengths
        text_placeholder = SECOND_TEXT if self.chunking.pair_first else FIRST_TEXT
        for entry_index, (token_id, _) in enumerate(template):
            if token_id >= 0:
                starts[:, entry_index], lengths[:, entry_index] = special_index, 1
                special_index += 1
            elif (ranges := text_ranges if token_id == text_placeholder else pair_ranges) is not None:
                starts[:, entry_index], lengths[:, entry_index] = ranges.starts, ranges.lengths
        return starts, lengths

    def save(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the JSON config and the file contents. Their keys are part of the model format."""
        encoder_config, files = self.token_encoder.save()
        if self.keywords:
            files["keywords.safetensors"] = self.keywords.to_bytes()
        return {"lexicon": encoder_config, "reading": asdict(self.chunking)}, files

    @classmethod
    def load(cls, config: dict[str, Any], files: ModelFiles) -> TextPipeline:
        keywords = None
        if "keywords.safetensors" in files:
            normalizer = CharacterNormalizer.from_bytes(bytes(files["folding.json"]))
            keywords = KeywordSelector.from_bytes(bytes(files["keywords.safetensors"]), normalizer)
        return cls(_load_token_encoder(config["lexicon"], files), ChunkingConfig(**config["reading"]), keywords)


def _align_ranges(text_ranges: TokenRanges, pair_ranges: TokenRanges) -> tuple[TokenRanges, TokenRanges]:
    """Return the range of the first and of the second text in each chunk."""
    text_windows, pair_windows = align_windows(text_ranges.text_indices, pair_ranges.text_indices)
    return (
        TokenRanges(*(array[text_windows] for array in text_ranges)),
        TokenRanges(*(array[pair_windows] for array in pair_ranges)),
    )


def _load_token_encoder(config: dict[str, Any], files: ModelFiles) -> TokenEncoder:
    # Imported here, so that a model loads only the libraries and kernels of its own encoder.
    if config["kind"] == "subwords":
        from wenlei.text.subword_encoder import SubwordEncoder

        return SubwordEncoder.load(config, files)
    from wenlei.text.vocabulary import Vocabulary

    return Vocabulary.load(config, files)
