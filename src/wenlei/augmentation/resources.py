"""Loading a user's thesaurus, word vectors and stop words into a ``TextAugmenter``."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from pathlib import Path

from wenlei.augmentation.segmentation import HAN_SEQUENCE, PROTECTED, WORD, SegmentedText, get_segment_role
from wenlei.augmentation.synonyms import SynonymMap, build_synonym_map, find_nearest_words, parse_thesaurus
from wenlei.augmentation.transforms import TextAugmenter
from wenlei.augmentation.word_lists import FILLERS, WordsByLanguage
from wenlei.errors import WenleiError
from wenlei.io.streams import read_text
from wenlei.utils.atomic_write import AnyPath


def create_augmenter(
    texts: Iterable[str],
    seed: int,
    edit_fraction: float,
    thesaurus: AnyPath | None,
    vectors: AnyPath | None,
    stop_words: AnyPath | None,
) -> TextAugmenter:
    """Return an augmenter for ``texts``. Thesaurus entries take precedence over neighbors in ``vectors``."""
    fillers = FILLERS if stop_words is None else _load_fillers(stop_words)
    synonyms = None if thesaurus is None else _load_thesaurus(thesaurus)
    if vectors is not None:
        segments = (segment for text in texts for segment in SegmentedText(text).segments)
        vocabulary = {segment.lower() for segment in segments if get_segment_role(segment) == WORD}
        neighbors = find_nearest_words(vectors, vocabulary)
        if not neighbors:
            raise WenleiError(
                f"{vectors} has no similar word for any word in the data. Check that it is not for another language."
            )
        synonyms = neighbors | (synonyms or {})
    return TextAugmenter(seed, edit_fraction, synonyms=synonyms, fillers=fillers)


def _load_thesaurus(path: AnyPath) -> SynonymMap:
    synonyms = build_synonym_map(parse_thesaurus(_read_lines(path)))
    if not synonyms:
        raise WenleiError(
            f"`thesaurus` file {path} contains no synonyms. Put each group of synonyms on one line, such as: 酒店 宾馆"
        )
    return synonyms


def _load_fillers(path: AnyPath) -> WordsByLanguage:
    """Read a stop word list. Punctuation, numbers and negations are skipped, since they can change a label."""
    entries = dict.fromkeys(map(str.strip, _read_lines(path)))
    words = [word for word in entries if word[:1].isalpha() and get_segment_role(word) != PROTECTED]
    if not words:
        raise WenleiError(
            f"`stop_words` file {path} contains no stop words other than negations, numbers and punctuation. "
            "Put one word on each line."
        )
    english = [word for word in words if not HAN_SEQUENCE.search(word)]
    chinese = [word for word in words if HAN_SEQUENCE.search(word)]
    return WordsByLanguage(english or FILLERS.english, chinese or FILLERS.chinese)


def _read_lines(path: AnyPath) -> list[str]:
    try:
        return read_text(Path(path).expanduser()).splitlines()
    except (OSError, EOFError, zlib.error) as error:
        raise WenleiError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
