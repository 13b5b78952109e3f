"""From float weights to 7-bit ones, with no calibration data.

A product x·W is computed as (x·R)·(Rᵀ·W) for an orthogonal R. R mixes each block of channels, which spreads
the few very large ones over the block, so one scale can serve a whole token and one a whole output channel.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ACTIVATION_LIMIT = 127
# Without VNNI, x86 adds pairs of products in 16 bits. With weights of 7 bits, 2 * 255 * 63 still fits.
_WEIGHT_LIMIT = 63
_LARGEST_BLOCK = 128
_ROWS = 4096  # Converted at a time, which bounds the memory that a large head needs.


def block_size(channels: int) -> int:
    """The largest power of two that divides `channels`, up to a size at which rotating is still cheap."""
    return min(channels & -channels, _LARGEST_BLOCK)


@cache
def rotation(size: int) -> Floats:
    """A Hadamard matrix with fixed random signs on its rows, so that no regular pattern lands in one channel."""
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    signs = np.random.default_rng(0).choice([-1, 1], size=(size, 1))
    result: Floats = (signs * matrix / np.sqrt(size)).astype(np.float32)
    return result


@cache
def block_mixing(blocks: int) -> Floats:
    """A Hartley matrix, which is orthogonal and nearly as even as Hadamard's, and exists in every size."""
    angles = 2 * np.pi * np.outer(np.arange(blocks), np.arange(blocks)) / blocks
    result: Floats = ((np.cos(angles) + np.sin(angles)) / np.sqrt(blocks)).astype(np.float32)
    return result


def quantise(weight: Floats, *, across_blocks: bool) -> tuple[NDArray[np.int8], Floats]:
    """For a weight with a row for each output: the rotated integers with a column for each, and their scales."""
    outputs, inputs = weight.shape
    size = block_size(inputs)
    integers = np.empty((inputs, outputs), np.int8)
    scales = np.empty(outputs, np.float32)
    for start in range(0, outputs, _ROWS):
        rows = slice(start, start + _ROWS)
        rotated = weight[rows].reshape(-1, size) @ rotation(size)
        if across_blocks:
            rotated = block_mixing(inputs // size) @ rotated.reshape(-1, inputs // size, size)
        rotated = rotated.reshape(-1, inputs)
        scales[rows] = np.maximum(np.abs(rotated).max(axis=1), 1e-20) / _WEIGHT_LIMIT
        rotated /= scales[rows, None]
        integers[:, rows] = np.rint(rotated, out=rotated).astype(np.int8).T
    return integers, scales
