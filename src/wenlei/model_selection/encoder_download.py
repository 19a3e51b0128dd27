"""Downloading encoders during a model search, with substitutes for the defaults."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path
from time import monotonic

from wenlei.errors import WenleiError
from wenlei.registry import DEFAULT_ENCODERS
from wenlei.utils.optional_imports import require_extra

logger = logging.getLogger(__name__)

#: A substitute has the same number and size of layers, so the plan for the default encoder also fits it.
_SUBSTITUTE_ENCODERS = {
    DEFAULT_ENCODERS["chinese"]: "google-bert/bert-base-multilingual-cased",
    DEFAULT_ENCODERS["english"]: "google-bert/bert-base-uncased",
    DEFAULT_ENCODERS["other"]: "google-bert/bert-base-multilingual-cased",
}


class EncoderDownloader:
    def __init__(self) -> None:
        #: The time spent on downloads, which does not count against the time limit.
        self.elapsed_seconds = 0.0
        self._errors: dict[str, WenleiError] = {}

    def download_encoder(self, name: str) -> Path:
        """Return the encoder's directory."""
        with require_extra("train"):
            from wenlei.neural.pretrained.hub import find_encoder

        if name in self._errors:  # Another attempt would wait for the same timeouts.
            raise self._errors[name]
        start_time = monotonic()
        try:
            return find_encoder(name)
        except WenleiError as error:
            self._errors[name] = error
            raise
        finally:
            self.elapsed_seconds += monotonic() - start_time

    def download_encoder_or_substitute(self, name: str) -> str:
        """Return the name of the encoder that was downloaded. If both fail, raise the error of ``name``."""
        try:
            self.download_encoder(name)
        except WenleiError as error:
            if substitute := _SUBSTITUTE_ENCODERS.get(name):
                with suppress(WenleiError):
                    self.download_encoder(substitute)
                    logger.warning("Using %s instead of %s. %s", substitute, name, error)
                    return substitute
            raise
        return name
