"""What llama.cpp knows of the GPUs' memory."""

from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

import llama_cpp

_GPU_TYPES = 1, 2  # ggml_backend_dev_type: with memory of its own, and integrated


class Memory(NamedTuple):
    free: int
    total: int
    """0 where the driver does not tell."""


def gpus_are_full() -> bool:
    """Metal lets a program allocate more than its working set and only warns. It then reports no free memory."""
    try:
        known = [memory for memory in device_memory(_GPU_TYPES) if memory.total]
    except AttributeError:  # On Windows a library does not show the symbols of those that it links.
        return False
    return bool(known) and not any(memory.free for memory in known)


def device_memory(types: tuple[int, ...]) -> list[Memory]:
    found = []
    for index in range(_function("count", c_size_t)()):
        device = _function("get", c_void_p, c_size_t)(index)
        if _function("type", c_int, c_void_p)(device) in types:
            free, total = c_size_t(), c_size_t()
            _function("memory", None, c_void_p, *[POINTER(c_size_t)] * 2)(device, byref(free), byref(total))
            found.append(Memory(free.value, total.value))
    return found


def _function(name: str, *types: Any) -> Any:
    return CFUNCTYPE(*types)((f"ggml_backend_dev_{name}", llama_cpp.llama_cpp._lib))
