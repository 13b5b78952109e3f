"""The fast path for CPUs: ordinary safetensors, converted once to int8 and run on ONNX Runtime without torch."""

import platform
from contextlib import suppress

import transformers

from ...errors import LoadError
from ...tokenizer.pretrained import read_tokenizer
from ...tokenizer.tokenizer import Tokenizer
from ..caches.tree import TreeCache
from ..failures import check_context, load_error
from ..machine import cpu_has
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
    if settings.device not in (None, "auto", "cpu"):
        raise UnsupportedError(f"it runs on CPUs, not on {settings.device}")
    if platform.machine().lower() not in ("aarch64", "arm64") and not cpu_has("AVX2"):
        raise UnsupportedError("this processor has neither AVX2 nor Arm's vector instructions")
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
