"""From a model's name to its runtime, importing only the runtime that it needs."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import LoadError
from ..tokenizer.tokenizer import Tokenizer
from .gguf_files import download_gguf
from .protocol import Backend
from .registry import LoadSettings, find_loader, register_backend
from .threads import usable_cores

_HUB_NAME = re.compile(r"(?P<repository>(?:\w[\w.-]*/)?\w[\w.-]*)(?::(?P<quantisation>[\w.-]+))?")


def open_model(
    source: str | os.PathLike[str],
    *,
    backend: str | None,
    threads: int | None,
    context: int | None,
    device: str | None,
    dtype: object,
    revision: str | None,
    trust_remote_code: bool,
    cache_mb: int | None,
    cache_dir: str | os.PathLike[str] | None,
    cache_dir_mb: int,
) -> tuple[Backend, Tokenizer]:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise LoadError(f"a model is a hub id, a folder or a GGUF file, not {source!r}")
    check_counts(threads=threads, context=context, cache_mb=cache_mb, cache_dir_mb=cache_dir_mb)
    on_disk = None if cache_dir is None else (Path(cache_dir).expanduser(), cache_dir_mb << 20)
    name = os.path.expanduser(source)
    threads = min(threads, os.cpu_count() or threads) if threads else usable_cores()
    settings = LoadSettings(
        threads, context, device, dtype, revision, trust_remote_code, cache_mb and cache_mb << 20, on_disk
    )
    return find_loader(name, backend)(name, settings)


def _load_transformers(name: str, settings: LoadSettings) -> tuple[Backend, Tokenizer]:
    if not os.path.exists(name) and not _HUB_NAME.fullmatch(name):
        raise LoadError(f"no such file or folder: {name}")
    if settings.on_disk:
        raise LoadError("cache_dir needs a GGUF model; leave it out")
    if settings.dtype == "int8":
        with extra("int8"):
            from . import int8

            try:
                return int8.load(name, settings)
            except int8.UnsupportedError as reason:
                warning = f"dtype='int8' cannot be used, since {reason}; using the default precision"
        warnings.warn(warning, stacklevel=4)
        settings = replace(settings, dtype=None)
    with extra("transformers"):
        from . import transformers
    return transformers.load(name, settings)


def _is_gguf(name: str) -> bool:
    if os.path.exists(name):
        return os.path.isfile(name)
    hub = _HUB_NAME.fullmatch(name)
    return name.lower().endswith(".gguf") or bool(hub and hub["quantisation"])


def _load_llamacpp(name: str, settings: LoadSettings) -> tuple[Backend, Tokenizer]:
    hub = None if os.path.exists(name) else _HUB_NAME.fullmatch(name)
    if not os.path.exists(name) and not (hub and hub["quantisation"]):
        raise LoadError(f"no such file or folder: {name}")
    if settings.dtype not in (None, "auto"):
        raise LoadError("a GGUF file fixes its own precision; leave out dtype")
    with extra("llamacpp"):
        from . import llamacpp
    file = download_gguf(hub["repository"], hub["quantisation"], settings.revision) if hub else Path(name)
    return llamacpp.load(file, settings)


register_backend("transformers", _load_transformers, claims=lambda _: True)
register_backend("llamacpp", _load_llamacpp, claims=_is_gguf)


def wrap_transformers(
    model: Any, tokenizer: Any, context: int | None, cache_mb: int | None
) -> tuple[Backend, Tokenizer]:
    check_counts(context=context, cache_mb=cache_mb)
    with extra("transformers"):
        from . import transformers
    return transformers.wrap(model, tokenizer, context, cache_mb and cache_mb << 20, threads=None, own=False)


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise LoadError(f"{name} must be a whole number of at least 1, not {count!r}")


@contextmanager
def extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise LoadError(
            f"this needs the '{name}' extra ({error}); in tokentree's checkout, run: pip install '.[{name}]'"
        ) from error
