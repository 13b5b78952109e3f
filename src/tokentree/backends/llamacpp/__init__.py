"""GGUF models on llama.cpp, through llama-cpp-python's low-level API."""

import os
from pathlib import Path

from ...errors import LoadError
from ...text.tokenizer import Tokenizer
from ..caches.checkpoints import Checkpoints
from ..caches.shelf import Shelf
from ..caches.tree import TreeCache
from ..protocol import Backend
from .native import Weights
from .runtime import LlamaRuntime
from .tokenizer import read_tokenizer

DEFAULT_CONTEXT = 8192


def load(
    file: Path, *, threads: int, context: int | None, device: str | None, idle_bytes: int
) -> tuple[Backend, Tokenizer]:
    if device not in (None, "auto", "cpu"):
        raise LoadError(f"llama.cpp finds its own GPUs; use device='cpu' or leave it out, not {device!r}")
    weights = Weights(os.fsencode(file), gpu=device != "cpu")
    trained = weights.trained_context()
    if context and context > trained:
        raise LoadError(f"context={context} is more than the {trained} tokens that this model was trained for")
    runtime = LlamaRuntime(weights, context or min(trained, DEFAULT_CONTEXT), threads)
    # A windowed sequence is saved without the cells that have left its window, so it could not be cut.
    shelf = None if runtime.windowed else Shelf(runtime, idle_bytes)
    return Checkpoints(runtime) if runtime.stateful else TreeCache(runtime, shelf), read_tokenizer(weights)
