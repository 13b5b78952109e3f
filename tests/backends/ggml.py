"""Single operations through ggml's public interface, on our kernels or on its own."""

import ctypes
import os
from contextlib import ExitStack
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache

import llama_cpp
import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from tokentree.backends.llamacpp import kernels

SANITISED = "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1", "-Wall", "-Wextra", "-Werror"
PLAIN_TYPES = {"float32": Type.F32, "float16": Type.F16, "int32": Type.I32}
WEIGHTS = 1  # GGML_BACKEND_BUFFER_USAGE_WEIGHTS


class Arena(ctypes.Structure):
    _fields_ = ("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool)


def ggml(name, *arguments):
    """Calls a function. Handles go in and come out as `c_void_p`, and plain numbers are 64 bits or floats."""
    function = llama_cpp.llama_cpp._lib[f"ggml_{name}"]
    function.restype = c_void_p
    kinds = {int: c_int64, float: c_float}
    return c_void_p(function(*(kinds.get(type(one), lambda same: same)(one) for one in arguments)))


def address(array):
    return c_void_p(array.ctypes.data)


@cache
def library():
    flags = os.environ.get("TOKENTREE_TEST_FLAGS", "").split()
    return (kernels.Kernels(kernels.build(flags)) if flags else kernels.find_kernels()).library


def dequantise(kind, blocks):
    """By ggml's own C. The last axis of `blocks` is a row's bytes."""
    inputs, size = GGML_QUANT_SIZES[kind]
    floats = np.empty((*blocks.shape[:-1], blocks.shape[-1] // size * inputs), np.float32)
    name = kind.name.lower().replace("_k", "_K")
    llama_cpp.llama_cpp._lib[f"dequantize_row_{name}"](address(blocks), address(floats), c_int64(floats.size))
    return floats


class Graph(ExitStack):
    """Each tensor has an allocation of its own, so that AddressSanitizer sees its ends."""

    def _context(self):
        context = ggml("init", Arena(1 << 20, None, True))
        self.callback(ggml, "free", context)
        return context

    def _allocate(self, context, buffer_type=None):
        buffer = ggml(
            "backend_alloc_ctx_tensors_from_buft", context, buffer_type or ggml("backend_cpu_buffer_type")
        )
        self.callback(ggml, "backend_buffer_free", buffer)
        return buffer

    def tensor(self, array, kind=None):
        """With `kind`, the array is the bytes of quantised weights, and they are packed."""
        context, shape, buffer_type = self._context(), [*array.shape[::-1], 1, 1, 1][:4], None
        if kind is not None:
            inputs, size = GGML_QUANT_SIZES[kind]
            shape[0] = shape[0] // size * inputs
            library().tokentree_packed_type.restype = c_void_p
            buffer_type = c_void_p(library().tokentree_packed_type())
        tensor = ggml("new_tensor_4d", context, c_int(kind or PLAIN_TYPES[array.dtype.name]), *shape)
        ggml("backend_buffer_set_usage", self._allocate(context, buffer_type), WEIGHTS)
        copy = np.array(array, order="C")  # Packing gives its pages back.
        ggml("backend_tensor_set", tensor, address(copy), 0, copy.nbytes)
        return tensor

    def node(self, name, *arguments):
        context = self._context()
        self._last = context
        return ggml(name, context, *arguments)

    def run(self, node, shape, threads=1, *, ours=True):
        """The result of the node that was made last."""
        self._allocate(self._last)
        result = np.full(shape, np.nan, np.float32)
        ggml("backend_tensor_set", node, address(result), 0, result.nbytes)
        graph, backend = ggml("new_graph", self._context()), ggml("backend_cpu_init")
        self.callback(ggml, "backend_free", backend)
        ggml("build_forward_expand", graph, node)
        if ours:
            assert route(node) == (False, False)
        ggml("backend_cpu_set_n_threads", backend, threads)
        ggml("backend_graph_compute", backend, graph)
        ggml("backend_tensor_get", node, address(result), 0, result.nbytes)
        return result


def route(node):
    """Whether ggml will sum the node itself, and whether it will misread packed weights."""
    routing = kernels.Routing()
    library().tokentree_route(node, True, ctypes.byref(routing))
    return routing.stock_sums, routing.misread_weights
