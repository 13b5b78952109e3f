"""llama.cpp's process-wide set-up, and the objects of its that have to be freed."""

import ctypes
import os
import weakref
from collections import deque
from contextlib import nullcontext
from functools import cache

import llama_cpp as lib

from ...errors import LoadError
from .kernels import Kernels, Routing

BATCH = 512
_ERROR_LEVEL = 4  # GGML_LOG_LEVEL_ERROR
_errors: deque[str] = deque(maxlen=4)


def _log(level: int, text: bytes, _: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip())


_callback = lib.llama_log_callback(_log)


@cache
def _start() -> None:
    lib.llama_log_set(_callback, ctypes.c_void_p(0))
    lib.llama_backend_init()


def has_gpu() -> bool:
    _start()
    return bool(lib.llama_supports_gpu_offload())


def last_error() -> str:
    """The first of llama.cpp's recent errors, which is the one that names the cause."""
    cause = _errors[0] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause


class Weights:
    """A loaded GGUF file. It is freed when nothing refers to it, so its users cannot outlive it."""

    def __init__(
        self,
        file: bytes,
        *,
        gpu_layers: int = 0,
        vocabulary_only: bool = False,
        kernels: Kernels | None = None,
        threads: int = 1,
    ) -> None:
        """With `kernels`, the weights are packed for them, on `threads` threads."""
        _start()
        _errors.clear()
        params = lib.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        params.vocab_only = vocabulary_only
        self.gpu = bool(params.n_gpu_layers)
        params.no_host = bool(kernels)  # A GPU's pinned memory would come before our buffer.
        with kernels.packing(threads) if kernels else nullcontext():
            self.model = lib.llama_model_load_from_file(file, params)
        if not self.model:
            raise LoadError(
                f"cannot load {os.fsdecode(file)} ({last_error()}); if the file is damaged, download it again"
            )
        weakref.finalize(self, lib.llama_model_free, self.model).atexit = False
        self.vocab = lib.llama_model_get_vocab(self.model)
        self.float32 = not self.gpu and self.metadata("general.file_type") == str(lib.LLAMA_FTYPE_ALL_F32)
        """Whether attention must stay in float32, so that the text does not depend on the passes' sizes."""
        self.kernels = kernels

    def trained_context(self) -> int:
        return int(lib.llama_model_n_ctx_train(self.model))

    def layers(self) -> int:
        return int(lib.llama_model_n_layer(self.model))

    def key_channels(self) -> int:
        """Of a token in the first layer. In a hybrid model that may have none, and then each query counts a key."""
        queries = max(lib.llama_model_n_head(self.model), 1)
        keys, stated = lib.llama_model_n_head_kv(self.model), self.setting("attention.key_length")
        size = int(stated) if stated.isdigit() else lib.llama_model_n_embd(self.model) // queries
        return int(size * (keys if keys and queries % keys == 0 else queries))

    def setting(self, key: str) -> str:
        """One of the architecture's own."""
        return self.metadata(f"{self.metadata('general.architecture')}.{key}")

    def metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(256)
        lib.llama_model_meta_val_str(self.model, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")


class Context:
    """A cache on some weights. Its size is fixed when it is made."""

    def __init__(self, weights: Weights, cells: int, sequences: int, rows: int, threads: int) -> None:
        self.cells = cells
        params = lib.llama_context_default_params()
        params.n_ctx = max(cells, BATCH)
        params.n_batch = params.n_ubatch = BATCH
        params.n_seq_max = sequences
        params.swa_full = True
        params.n_outputs_max = max(rows, sequences)  # Each sequence reserves a row of logits.
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        params.no_perf = True
        params.offload_kqv = params.op_offload = weights.gpu
        if weights.float32:  # Flash attention, which llama.cpp otherwise prefers, reads the cache in float16.
            params.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
            params.type_k = params.type_v = lib.GGML_TYPE_F32
        self.routing = Routing(float32_file=weights.float32)
        if weights.kernels:
            weights.kernels.route(params, self.routing)
        self.handle = lib.llama_init_from_model(weights.model, params)
        if not self.handle:
            raise LoadError(f"cannot make a context of {cells} tokens ({last_error()}); try a smaller context")
        self.memory = lib.llama_get_memory(self.handle)
        # The weights are passed so that they outlive the context.
        self.free = weakref.finalize(self, lambda handle, _: lib.llama_free(handle), self.handle, weights)
        self.free.atexit = False
