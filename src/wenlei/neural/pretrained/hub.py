"""Resolving an encoder name to a local directory. huggingface_hub handles transfers, retries and timeouts."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from wenlei.errors import WenleiError
from wenlei.neural.pretrained.sentence_config import MODULES_FILE, PROMPTS_FILE, list_pooling_files

logger = logging.getLogger(__name__)

TOKENIZER_PATTERNS = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # In order of preference.
_METADATA_PATTERNS = [
    *TOKENIZER_PATTERNS,
    *(f"{filename}.index.json" for filename in _WEIGHT_FILES),
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    MODULES_FILE,
    PROMPTS_FILE,
    "*Pooling/config.json",
]
_ALTERNATIVES = "Set HF_ENDPOINT to a mirror of the hub, or download it elsewhere and pass its directory as `encoder`."


def find_encoder(name: str) -> Path:
    """The directory ``name``, or a snapshot of the hub repository ``name`` or ``name@revision``."""
    directory = Path(name).expanduser()
    if directory.is_dir():
        if not (directory / "config.json").is_file() or (directory / "model.json").is_file():
            raise WenleiError(f"{name} is not a Hugging Face checkpoint, which contains config.json and weights.")
        return directory
    repo_id, revision = _split_revision(name)
    try:
        huggingface_hub.utils.validate_repo_id(repo_id)
        cached_directory = find_cached_encoder(name)
        if cached_directory and not _list_unchecked_files(repo_id, cached_directory):
            return cached_directory
        return _download_snapshot(repo_id, revision)
    except WenleiError:
        raise
    except Exception as error:  # huggingface_hub also raises the errors of its HTTP and Xet clients.
        raise WenleiError(_describe_download_error(name, error)) from error


def find_cached_encoder(name: str) -> Path | None:
    """The cached snapshot, if it has a config, a tokenizer and weights. Sends no request."""
    repo_id, revision = _split_revision(name)
    config_path = huggingface_hub.try_to_load_from_cache(repo_id, "config.json", revision=revision)
    if not isinstance(config_path, str):
        return None
    directory = Path(config_path).parent
    return directory if has_tokenizer(directory) and _has_weights(directory) else None


def has_tokenizer(directory: Path) -> bool:
    return any(any(directory.glob(pattern)) for pattern in TOKENIZER_PATTERNS)


def _split_revision(name: str) -> tuple[str, str | None]:
    repo_id, _, revision = name.partition("@")
    return repo_id, revision or None


def _list_shards(directory: Path, weight_file: str) -> list[str]:
    index_path = directory / f"{weight_file}.index.json"
    if not index_path.exists() or (directory / weight_file).exists():
        return [weight_file]
    return sorted(set(json.loads(index_path.read_bytes())["weight_map"].values()))


def _has_weights(directory: Path) -> bool:
    return any(all((directory / shard).exists() for shard in _list_shards(directory, name)) for name in _WEIGHT_FILES)


def _list_unchecked_files(repo_id: str, snapshot: Path) -> list[str]:
    """The sentence-transformers files that are neither cached nor recorded as absent from the repository.

    Transformers fills the same cache without them, so a missing file does not imply that the repository lacks it.
    """
    filenames = [PROMPTS_FILE, *list_pooling_files(snapshot)] if (snapshot / MODULES_FILE).exists() else [MODULES_FILE]
    find_in_cache = partial(huggingface_hub.try_to_load_from_cache, repo_id, revision=snapshot.name)
    return [filename for filename in filenames if find_in_cache(filename) is None]


def _download_snapshot(repo_id: str, revision: str | None) -> Path:
    download = partial(huggingface_hub.snapshot_download, repo_id, revision=revision)
    logger.info("Downloading %s to %s.", repo_id, constants.HF_HUB_CACHE)
    snapshot = Path(download(allow_patterns=_METADATA_PATTERNS))
    for weight_file in _WEIGHT_FILES:
        if not _has_weights(snapshot):
            snapshot = Path(download(allow_patterns=[*_METADATA_PATTERNS, *_list_shards(snapshot, weight_file)]))
    unchecked_files = _list_unchecked_files(repo_id, snapshot)
    if _has_weights(snapshot) and not unchecked_files:
        return snapshot

    # After a failed request, snapshot_download can return a partial snapshot. The file listing tells the cases apart.
    try:
        repo_files = set(huggingface_hub.HfApi().list_repo_files(repo_id, revision=snapshot.name))
    except Exception:  # See find_encoder.
        if not _has_weights(snapshot):
            raise
        logger.warning(
            "Using the cached %s. The hub is unavailable, so it is not known whether the repository configures "
            "sentence-transformers pooling or prompts in %s. If it does, set `pooling` and `prompt`.",
            repo_id,
            unchecked_files[0],
        )
        return snapshot
    if not any(filename.removesuffix(".index.json") in _WEIGHT_FILES for filename in repo_files):
        raise WenleiError(f"The repository {repo_id} has no {' or '.join(_WEIGHT_FILES)}. Choose another `encoder`.")
    if not _has_weights(snapshot) or repo_files.intersection(unchecked_files):
        raise WenleiError(f"The download of {repo_id} from {constants.ENDPOINT} is incomplete. Try again.")
    _record_absent_files(snapshot, unchecked_files)
    return snapshot


def _record_absent_files(snapshot: Path, filenames: list[str]) -> None:
    """Write the cache's ``.no_exist`` markers, so that later runs send no request. A read-only cache is left as is."""
    for filename in {MODULES_FILE, PROMPTS_FILE}.intersection(filenames):
        marker = snapshot.parents[1] / ".no_exist" / snapshot.name / filename
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _describe_download_error(name: str, error: BaseException) -> str:
    # LocalEntryNotFoundError wraps whatever made the request fail.
    cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
    if isinstance(cause, errors.HFValidationError):
        return f"There is no directory {name}. Pass a directory or a hub repository name as `encoder`."
    if huggingface_hub.is_offline_mode():
        return (
            f"{name} is not a directory or a complete download in {constants.HF_HUB_CACHE}, and offline mode is on. "
            "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it, or pass its directory as `encoder`."
        )
    if isinstance(cause, errors.GatedRepoError):
        return (
            f"{name} is a gated repository. Request access at {constants.ENDPOINT}/{_split_revision(name)[0]}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return "The repository {} has no revision '{}'.".format(*_split_revision(name))
    if isinstance(cause, errors.HfHubHTTPError):
        if cause.response.status_code in (401, 403, 404):
            return (
                f"There is no directory or accessible hub repository named {name} (HTTP {cause.response.status_code}). "
                f"Check the name, and set HF_TOKEN if the repository is private. {_ALTERNATIVES}"
            )
        return f"{constants.ENDPOINT} returned HTTP {cause.response.status_code} for {name}. Try again later."
    if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ConnectionError | TimeoutError):
        return (
            f"Cannot write {name} to the cache {constants.HF_HUB_CACHE}: {cause.strerror}. "
            "Set HF_HUB_CACHE to a writable directory with enough free space."
        )
    reason = f"{type(cause).__name__}: {cause}".partition("\n")[0][:200]
    return f"Cannot download {name} from {constants.ENDPOINT} ({reason}). {_ALTERNATIVES}"
