"""GGUF models on llama.cpp, through llama-cpp-python's low-level API."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import llama_cpp

from ...errors import LoadError
from ...tokenizer.tokenizer import Tokenizer
from ..caches.checkpoints import Checkpoints
from ..caches.shelf import Shelf
from ..caches.store import Store
from ..caches.tree import TreeCache
from ..machine import idle_cells
from ..protocol import Backend
from ..registry import LoadSettings
from .gpus import gpus_are_full
from .kernels import Kernels, find_kernels, warn_of_stock_kernels
from .native import Weights, has_gpu
from .runtime import LlamaRuntime
from .tokenizer import read_tokenizer


def load(file: Path, settings: LoadSettings) -> tuple[Backend, Tokenizer]:
    if (device := settings.device) not in (None, "auto", "cpu"):
        raise LoadError(f"llama.cpp finds its own GPUs; use device='cpu' or leave it out, not {device!r}")
    runtime = _fit(file, settings) if device != "cpu" and has_gpu() else _open_on_cpu(file, settings)
    shelf_bytes = idle_cells(settings.cache_bytes, runtime.cell_bytes) * runtime.cell_bytes
    # A windowed sequence is saved without the cells that have left its window, so it could not be cut.
    if (on_disk := settings.on_disk) and runtime.windowed:
        raise LoadError("a model with sliding windows cannot keep its prompts on disk; leave out cache_dir")
    store = Store(*on_disk, _identity(file, runtime.weights), cuts=not runtime.stateful) if on_disk else None
    shelf = None if runtime.windowed else Shelf(runtime, shelf_bytes, store)
    backend = Checkpoints(runtime, shelf_bytes, store) if runtime.stateful else TreeCache(runtime, shelf)
    return backend, read_tokenizer(runtime.weights)


def _identity(file: Path, weights: Weights) -> str:
    """What a state depends on. No tool can set a file's change time back, as it can its modification time."""
    status = file.stat()
    code = llama_cpp.__version__, weights.gpu, weights.kernels and weights.kernels.file.name
    return repr((str(file.resolve()), status.st_size, status.st_ctime_ns, code))


def _fit(file: Path, settings: LoadSettings) -> LlamaRuntime:
    """Load with as many layers on the GPU as fit there beside the cache."""
    layers = Weights(os.fsencode(file)).layers() + 1  # The head counts as one more.
    for gpu_layers in dict.fromkeys(layers * eighths // 8 for eighths in range(8, 0, -1)):
        with suppress(LoadError):
            runtime = _open(file, settings, gpu_layers=gpu_layers)
            if gpus_are_full():
                del runtime  # This frees its memory before the next try.
                continue
            if gpu_layers < layers:
                warnings.warn(f"only {gpu_layers} of {layers} layers fit on the GPU", stacklevel=2)
            return runtime
    runtime = _open_on_cpu(file, settings)
    warnings.warn("no layer fits on the GPU, so the model runs on the CPU", stacklevel=2)
    return runtime


def _open_on_cpu(file: Path, settings: LoadSettings) -> LlamaRuntime:
    if kernels := find_kernels():
        runtime = _open(file, settings, kernels=kernels)
        if runtime.try_kernels():
            return runtime
        runtime.close()
        warn_of_stock_kernels("this architecture reads its matrices outside of products")
    return _open(file, settings)


def _open(file: Path, settings: LoadSettings, gpu_layers: int = 0, kernels: Kernels | None = None) -> LlamaRuntime:
    weights = Weights(os.fsencode(file), gpu_layers=gpu_layers, kernels=kernels, threads=settings.threads)
    return LlamaRuntime(weights, settings.context, settings.threads)
