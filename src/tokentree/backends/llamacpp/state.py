"""llama.cpp's saved caches. Flash attention keeps the values by cell, and plain attention by channel."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

State = NDArray[np.uint8]
SEQUENCE_HEADER = 8
"""The bytes before the cache in the state of one sequence."""
_F16 = 1


class Layout(NamedTuple):
    caches: int
    """A model with a sliding window has a second one."""
    cell_header: int
    """The bytes of each cell's position and count of sequences: 8, or 20 for positions in several dimensions."""


def whole_header(state: State) -> int:
    """The bytes before the cache in the state of a whole context: the architecture's name and its length."""
    return 4 + _numbers(state, 0, 1)[0]


def cell_count(state: State, start: int) -> int:
    """Of the cache that begins at `start`."""
    return _numbers(state, start + 4, 1)[0]


def arrange(state: State, start: int, layout: Layout, *, flash: bool) -> None:
    """Lay out, in place, the values of the caches from `start` on, for one kind of attention.

    If the state is not as expected, it raises `ValueError` and changes nothing.
    """
    found = []
    for _ in range(layout.caches):
        cells = cell_count(state, start)
        start += 8
        if cells:
            header = start
            for _ in range(cells):
                header += layout.cell_header + 4 * _numbers(state, header + 4, 1)[0]
            layers, start = _layers(state, header, cells)
            found.append((cells, header, layers))
    for cells, header, layers in found:
        if _numbers(state, header, 1)[0] == flash:  # It says whether the values are transposed.
            struct.pack_into("<I", state.data, header, not flash)
            for at, channels in layers:
                _transpose(state, at, cells, channels, flash=flash)


def _layers(state: State, header: int, cells: int) -> tuple[list[tuple[int, int]], int]:
    """Where each layer's values are and how many channels they have, and where the cache ends."""
    transposed, count = _numbers(state, header, 2)
    if transposed > 1 or not count:
        raise ValueError("this is no cache's header")
    at, values = header + 16, []
    for layer in range(2 * count):  # All layers' keys come first.
        kind, size, channels = _numbers(state, at, 3)
        by_cell = layer < count or not transposed  # Then `size` is that of a cell, and else that of a number.
        if kind != _F16 or (channels != 0 if by_cell else size != 2):
            raise ValueError("this is no layer in half precision")
        if by_cell:
            channels = size // 2
        if layer >= count:
            values.append((at, channels))
        at += 12 + 2 * channels * cells
    if at > len(state):
        raise ValueError("the state ends early")
    return values, at


def _transpose(state: State, at: int, cells: int, channels: int, *, flash: bool) -> None:
    struct.pack_into("<II", state.data, at + 4, *((2 * channels, 0) if flash else (2, channels)))
    values = state[at + 12 : at + 12 + 2 * channels * cells].view(np.uint16)
    values[:] = values.reshape((channels, cells) if flash else (cells, channels)).T.ravel()


def _numbers(state: State, at: int, count: int) -> tuple[int, ...]:
    if at + 4 * count > len(state):
        raise ValueError("the state ends early")
    return struct.unpack_from(f"<{count}I", state.data, at)
