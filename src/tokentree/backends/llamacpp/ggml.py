"""Times attention on llama.cpp's own CPU kernels, which takes far less than timing whole passes."""

import ctypes
import time
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

_F32, _F16, _I32 = 0, 1, 26
_REPEATS = 2
_PROCESSOR_CACHE = 48 << 20
_CORE_CACHES = 8 << 20
_MOST_LAYERS = 32


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int


class _Arena(ctypes.Structure):
    _fields_ = ("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool)


_SIGNATURES: dict[str, list[Any]] = {
    "init": [_Arena],
    "free": [c_void_p],
    "new_tensor_3d": [c_void_p, c_int, c_int64, c_int64, c_int64],
    "set_f32": [c_void_p, c_float],
    "get_data": [c_void_p],
    "permute": [c_void_p, c_void_p, c_int, c_int, c_int, c_int],
    "mul_mat": [c_void_p] * 3,
    "soft_max_ext": [*[c_void_p] * 3, c_float, c_float],
    "flash_attn_ext_rows": [*[c_void_p] * 6, c_float, c_float, c_float],
    "new_graph": [c_void_p],
    "build_forward_expand": [c_void_p] * 2,
    "graph_compute_with_ctx": [c_void_p, c_void_p, c_int],
}


@cache
def _functions() -> dict[str, Any]:
    """Raises `AttributeError` on a system where a library does not show the symbols of those that it links."""
    library = llama_cpp.llama_cpp._lib
    return {
        name: ctypes.CFUNCTYPE(c_void_p, *types)((f"ggml_{name}", library)) for name, types in _SIGNATURES.items()
    }


def attention_seconds(heads: Heads, tokens: int, cells: int, threads: int, *, flash: bool) -> list[float]:
    """A layer's time in each of a few tries, with the tensors laid out as in llama.cpp's cache.

    In a real pass the weights have pushed the cells out of the processor's caches, and a single token feels that.
    So it is timed after a sweep of the shared cache, and on more layers than the cores' own caches hold.
    """
    ggml = _functions()
    layer_bytes = 4 * heads.keys * heads.size * cells
    layers = min(_CORE_CACHES // layer_bytes + 1, _MOST_LAYERS) if tokens == 1 else 1
    needed = 8 * heads.queries * (tokens + 2) * (cells + 4 * heads.size) + layer_bytes
    scratch = threads * (4096 * heads.size + (1 << 20))
    # ggml aborts the process if this is too little. What it does not use is never touched.
    arena = ggml["init"](_Arena(2 * layers * needed + scratch + (16 << 20), None, False))

    def filled(kind: int, *shape: int) -> Any:
        return ggml["set_f32"](ggml["new_tensor_3d"](arena, kind, *shape), 0.125)

    def by_head(kind: int, count: int, length: int) -> Any:
        return ggml["permute"](arena, filled(kind, heads.size, count, length), 0, 2, 1, 3)

    def cell_list() -> Any:
        """In a unified cache, flash attention is told which cells to read. That takes it to a slower kernel."""
        tensor = ggml["new_tensor_3d"](arena, _I32, cells, 1, 1)
        ctypes.memmove(ggml["get_data"](tensor), np.arange(cells, dtype=np.int32).tobytes(), 4 * cells)
        return tensor

    def layer(queries: Any, mask: Any) -> Any:
        keys = by_head(_F16, heads.keys, cells)
        if flash:
            values = by_head(_F16, heads.keys, cells)
            return ggml["flash_attn_ext_rows"](arena, queries, keys, values, mask, cell_list(), 1, 0, 0)
        weights = ggml["soft_max_ext"](arena, ggml["mul_mat"](arena, keys, queries), mask, 1, 0)
        return ggml["mul_mat"](arena, filled(_F16, cells, heads.size, heads.keys), weights)

    try:
        queries, mask = by_head(_F32, heads.queries, tokens), filled(_F16 if flash else _F32, cells, tokens, 1)
        graph = ggml["new_graph"](arena)
        for _ in range(layers):
            ggml["build_forward_expand"](graph, layer(queries, mask))
        times = []
        evictor = np.ones(_PROCESSOR_CACHE, np.uint8) if tokens == 1 else None
        for _ in range(_REPEATS):
            if evictor is not None:
                evictor.max()
            start = time.perf_counter()
            ggml["graph_compute_with_ctx"](arena, graph, threads)
            times.append((time.perf_counter() - start) / layers)
        return times
    finally:
        ggml["free"](arena)
