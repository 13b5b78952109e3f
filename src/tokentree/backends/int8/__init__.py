"""The fast path for CPUs: ordinary safetensors, converted once to int8 and run on ONNX Runtime without torch."""

import platform
from contextlib import suppress

import numpy as np
import transformers

from ...errors import LoadError
from ...tokenizer.pretrained import read_tokenizer
from ...tokenizer.tokenizer import Tokenizer
from ..caches.tree import TreeCache
from ..failures import check_context, load_error
from ..pretrained import load_tokenizer
from ..protocol import Backend
from ..registry import LoadSettings
from .architecture import Architecture, UnsupportedError
from .checkpoint import weight_files
from .conversion import converted
from .runtime import Int8Runtime

__all__ = ["UnsupportedError", "load"]


def load(source: str, settings: LoadSettings) -> tuple[Backend, Tokenizer]:
    """Raises `UnsupportedError`, before any weights are fetched, where another path has to be used."""
    _check_hardware(settings.device)
    common = {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}
    try:
        config = transformers.AutoConfig.from_pretrained(source, **common)
        architecture = Architecture.of(config)
        tokenizer = load_tokenizer(source, **common)
        generation = transformers.GenerationConfig.from_model_config(config)
        with suppress(OSError):
            generation = transformers.GenerationConfig.from_pretrained(source, revision=settings.revision)
        files = weight_files(source, config, settings.revision)
    except (UnsupportedError, LoadError):
        raise
    except Exception as error:  # Each file format and the hub have errors of their own.
        raise load_error(source, error) from error
    check_context(settings.context, architecture.context)
    folder, context = converted(files, architecture), settings.context or architecture.context
    runtime = Int8Runtime(folder, architecture, context, settings.threads, settings.cache_bytes)
    return TreeCache(runtime), read_tokenizer(tokenizer, architecture.width, generation, config)


def _check_hardware(device: str | None) -> None:
    if device not in (None, "auto", "cpu"):
        raise UnsupportedError(f"it runs on CPUs, not on {device}")
    machine = platform.machine().lower()
    features: dict[str, bool] = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    if machine not in ("aarch64", "arm64") and not features.get("AVX2"):
        raise UnsupportedError("this processor has neither AVX2 nor Arm's vector instructions")
