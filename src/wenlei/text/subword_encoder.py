"""The token encoder of a pretrained model: character normalization, then the model's own subword tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import tokenizers

from wenlei.protocols import ModelFiles
from wenlei.text.normalization import CharacterNormalizer, get_default_normalizer
from wenlei.text.token_encoder import FIRST_TEXT, SECOND_TEXT, TokenSequences
from wenlei.text.tokenization import split_into_batches
from wenlei.utils.ragged import compute_offsets, get_lengths

_BATCH_CHARACTERS = 1 << 20
_DASHES = "‐‒–—―−"


class SubwordEncoder:
    def __init__(
        self,
        tokenizer: tokenizers.Tokenizer,
        normalizer: CharacterNormalizer,
        unknown_id: int,
        prompt: str = "",
        separator_id: int | None = None,
    ) -> None:
        """``prompt`` precedes the text in every chunk. ``separator_id`` separates a pair if the tokenizer does not."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A literal "[SEP]" in the input is ordinary text.
        self.tokenizer, self.normalizer, self.unknown_id = tokenizer, normalizer, unknown_id
        self.prompt, self.separator_id = prompt, separator_id
        # Byte-level BPE attaches a space to the following word, so the prompt's trailing space goes with the text.
        self._text_prefix = " " if prompt.endswith(" ") else ""
        self._prompt_ids = tokenizer.encode(prompt.removesuffix(" "), add_special_tokens=False).ids

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: tokenizers.Tokenizer,
        unknown_id: int,
        lowercase: bool,
        prompt: str = "",
        separator_id: int | None = None,
    ) -> SubwordEncoder:
        """Build an encoder that also normalizes uppercase letters and dashes if they are out of vocabulary."""

        def has_unknown_token(text: str) -> bool:
            return unknown_id in tokenizer.encode(text, add_special_tokens=False).ids

        table = get_default_normalizer("NFKC", lower=lowercase or has_unknown_token("NBA Queen")).table
        normalizer = CharacterNormalizer(table | {dash: "-" for dash in _DASHES if has_unknown_token(dash)})
        return cls(tokenizer, normalizer, unknown_id, prompt, separator_id)

    def __call__(self, texts: Sequence[str], return_offsets: bool = False) -> TokenSequences:
        batches = [
            self._encode_batch(texts[batch], return_offsets) for batch in split_into_batches(texts, _BATCH_CHARACTERS)
        ]
        token_ids, lengths, spans = map(np.concatenate, zip(*batches, strict=True))
        ids = np.stack([token_ids, np.zeros_like(token_ids)], axis=1)
        return TokenSequences(ids, compute_offsets(lengths), spans if return_offsets else None)

    def _encode_batch(self, texts: Sequence[str], return_offsets: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return token ids, each text's token count, and character spans (empty unless ``return_offsets``)."""
        normalized = self.normalizer(texts)
        strings = normalized.to_strings()
        encode = self.tokenizer.encode_batch if return_offsets else self.tokenizer.encode_batch_fast
        inputs = [self._text_prefix + text if text else "" for text in map(str.strip, strings)]
        encodings = encode(inputs, add_special_tokens=False)
        lengths = get_lengths(encodings)
        token_ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32, lengths.sum())
        if not return_offsets:
            return token_ids, lengths, token_ids[:0]

        # Convert the tokenizer's offsets to indices into `normalized.characters`, and those to original offsets.
        leading_space_counts = np.array([len(string) - len(string.lstrip()) for string in strings], np.int64)
        text_starts = np.repeat(normalized.offsets[:-1] + leading_space_counts, lengths)
        spans = np.array([span for encoding in encodings for span in encoding.offsets], np.int64).reshape(-1, 2)
        starts, ends = (np.maximum(spans - len(self._text_prefix), 0) + text_starts[:, None]).T
        # Some tokenizers include the space before a word in its span, or give a space an empty span.
        last_indices = np.maximum(ends - 1, text_starts)
        starts_with_space = normalized.characters[np.minimum(starts, last_indices)] == ord(" ")
        first_indices = np.minimum(starts + starts_with_space, last_indices)
        offset_mapping = normalized.offset_mapping
        return token_ids, lengths, np.stack([offset_mapping[first_indices], offset_mapping[last_indices] + 1], axis=1)

    def get_template(self, pair: bool) -> list[tuple[int, int]]:
        # The positions of the special tokens are taken from the encoding of a sample input.
        sample = self.tokenizer.encode("a", "a" if pair else None)
        template: list[tuple[int, int]] = []
        for token_id, sequence_id, segment_id in zip(sample.ids, sample.sequence_ids, sample.type_ids, strict=True):
            if sequence_id is None:
                template.append((token_id, segment_id))
            elif (placeholder := ((FIRST_TEXT, SECOND_TEXT)[sequence_id], segment_id)) not in template:
                template.append(placeholder)
        text_index = [token_id for token_id, _ in template].index(FIRST_TEXT)
        segment_id = template[text_index][1]
        if pair and self.separator_id is not None and template[text_index + 1][0] == SECOND_TEXT:
            template.insert(text_index + 1, (self.separator_id, segment_id))
        template[text_index:text_index] = [(token_id, segment_id) for token_id in self._prompt_ids]
        # Without special tokens an empty text would have no tokens. For an empty template the pipeline adds one.
        return template if len(template) > 1 else []

    def save(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        files = {"tokenizer.json": self.tokenizer.to_str().encode(), "folding.json": self.normalizer.to_bytes()}
        config = {
            "kind": "subwords",
            "unknown": self.unknown_id,
            "prompt": self.prompt,
            "separator_id": self.separator_id,
        }
        return config, files

    @classmethod
    def load(cls, config: dict[str, Any], files: ModelFiles) -> SubwordEncoder:
        tokenizer = tokenizers.Tokenizer.from_buffer(bytes(files["tokenizer.json"]))
        normalizer = CharacterNormalizer.from_bytes(bytes(files["folding.json"]))
        # Format 1 has no prompt or separator_id.
        return cls(tokenizer, normalizer, config["unknown"], config.get("prompt", ""), config.get("separator_id"))
