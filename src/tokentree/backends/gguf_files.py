"""Finds and fetches the GGUF file that `org/repo:QUANT` names."""

import re
from pathlib import Path

from ..errors import LoadError
from .failures import load_error

# Files that stand beside a model's weights and carry the same quantisation in their names.
_COMPANION = re.compile(
    r"mmproj|imatrix\.gguf$|(^|/)(mtp|draft|eagle\d?|dflash|dspark)-[^/]*$|-(mtp|eagle\d?|dflash|dspark)\.gguf$",
    re.IGNORECASE,
)
_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)


def download_gguf(repository: str, quantisation: str, revision: str | None) -> Path:
    """Fetch the file, or all of its shards. Works offline once they are cached."""
    import huggingface_hub as hub

    models = {
        _SHARD.sub("", file): file
        for file in sorted(_listing(repository, revision))
        if file.lower().endswith(".gguf") and not _COMPANION.search(file)
    }
    word = re.compile(rf"(?:^|[-_./]){re.escape(quantisation)}(?:(\.gguf$|$)|[-.][^/]*$)", re.IGNORECASE)
    # A name that ends in the quantisation comes before a variant, such as m-Q4_0-imat.gguf.
    matches = sorted((found[1] is None, len(name), name) for name in models if (found := word.search(name)))
    if not matches:
        raise LoadError(f"{repository} has no {quantisation} file; it has: {', '.join(models) or 'no GGUF files'}")
    try:
        shards = [
            hub.hf_hub_download(repository, file, revision=revision) for file in _shards(models[matches[0][2]])
        ]
    except Exception as error:  # The hub's errors and its HTTP library's share no base.
        raise load_error(repository, error) from error
    return Path(shards[0])


def _listing(repository: str, revision: str | None) -> list[str]:
    """The repository's files, or the cached ones where the hub does not answer."""
    import huggingface_hub as hub

    try:
        return hub.list_repo_files(repository, revision=revision)
    except Exception as error:
        try:  # It refuses a snapshot that lacks a file which was asked for, so none is.
            snapshot = hub.snapshot_download(
                repository, revision=revision, local_files_only=True, ignore_patterns="*"
            )
        except Exception:
            raise load_error(repository, error) from error
    return [file.relative_to(snapshot).as_posix() for file in Path(snapshot).rglob("*")]


def _shards(file: str) -> list[str]:
    """All files of the model that `file` is a part of, be they listed or not."""
    if not (found := _SHARD.search(file)):
        return [file]
    return [_SHARD.sub(f"-{number:05}-of-{found[1]}", file) for number in range(1, int(found[1]) + 1)]
