"""Our own kernels for x86 processors, which run inside the stock llama.cpp. See docs/kernels.md."""

import ctypes
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import llama_cpp

from ....errors import LoadError
from ...machine import cpu_has
from .build import AVX512_FLAGS, UnavailableError, build

BINDING = "0.3.38"
"""The release of llama-cpp-python whose private structures `abi.h` describes."""
_lock = threading.Lock()


class Routing(ctypes.Structure):
    """A context's one setting, and what its passes have held so far, as in `plugin.h`."""

    _fields_ = tuple((name, ctypes.c_bool) for name in ("float32_file", "stock_sums", "misread_weights"))


class Kernels:
    """A compiled library, plugged in. It touches only the models and contexts that it is given."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            self.library = ctypes.CDLL(str(file))
        except OSError as error:
            raise UnavailableError(f"they do not load ({error}); delete {file} to compile them again") from error
        self.library.tokentree_plug_in()
        self.library.tokentree_check.restype = ctypes.c_bool
        if not self.library.tokentree_check():
            raise UnavailableError("they got a small product wrong")

    @contextmanager
    def packing(self, threads: int) -> Iterator[None]:
        """A model that this thread loads meanwhile gets our layout, and each of its contexts then needs `route`."""
        try:
            self.library.tokentree_set_loading(threads)
            yield
        finally:
            self.library.tokentree_set_loading(0)

    def route(self, params: llama_cpp.llama_context_params, routing: Routing) -> None:
        """Send the passes of a context to the kernels. `routing` must outlive it."""
        params.cb_eval = ctypes.cast(self.library.tokentree_route, llama_cpp.ggml_backend_sched_eval_callback)
        params.cb_eval_user_data = ctypes.addressof(routing)


def find_kernels() -> Kernels | None:
    """None where they are switched off or not meant for the machine, and with a warning where they should work."""
    switch = os.environ.get("TOKENTREE_KERNELS") or "1"
    if switch not in ("0", "1"):
        raise LoadError(f"TOKENTREE_KERNELS must be 0 or 1, not {switch!r}")
    if switch == "0" or not suits_machine():
        return None
    with _lock:
        found = _plug_in()
    if isinstance(found, Kernels):
        return found
    warn_of_stock_kernels(found)
    return None


def suits_machine() -> bool:
    """Asked of the processor in each process, and before any of the library's code can run."""
    return sys.platform == "linux" and cpu_has("AVX2", "FMA3", "F16C")


def best_flags() -> Sequence[str]:
    return AVX512_FLAGS if cpu_has(*(flag.removeprefix("-m").upper() for flag in AVX512_FLAGS)) else ()


def warn_of_stock_kernels(reason: str) -> None:
    warnings.warn(
        f"tokentree's kernels cannot be used, since {reason}. Using llama.cpp's, which are slower; "
        "TOKENTREE_KERNELS=0 chooses those without this warning",
        stacklevel=2,
    )


@cache
def _plug_in() -> Kernels | str:
    """The kernels, or why there are none."""
    if llama_cpp.__version__ != BINDING:
        return f"they are for llama-cpp-python {BINDING}, and this is {llama_cpp.__version__}"
    try:
        return Kernels(build(best_flags()))
    except UnavailableError as reason:
        return str(reason)
