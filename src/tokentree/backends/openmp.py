"""The compute threads that GNU OpenMP, under llama.cpp and torch, keeps for each thread that has made a pass."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache

_PAUSE_SOFT = 1


def release_team() -> None:
    """End the calling thread's compute threads. Its next pass starts new ones.

    Once all teams together have more threads than there are cores, every one of them sleeps at its barriers
    and no longer spins. So an idle team makes the steps of another thread up to a fifth slower.
    """
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):  # No runtime has loaded the library, or it is older than GCC 9.
            _library().omp_pause_resource_all(_PAUSE_SOFT)


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
