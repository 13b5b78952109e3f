"""Which kind of attention suits the work in hand on this CPU.

Plain attention multiplies by every cell of the cache, in steps of 256. Flash attention skips the cells that a token
does not see and has a fast kernel for wide passes, but otherwise takes longer for each cell. So it tends to win on
prompts, short texts and many separate texts, and to lose on the steps of one long text.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from statistics import median_low

from ..protocol import Slot
from .ggml import Heads, attention_seconds

PADDING = 256
_TILE = 64  # Flash attention's fast kernel takes passes of at least this many tokens.
_WIDTHS = 1, 8, _TILE
_MEASURED_CELLS = 512
Rates = Mapping[tuple[bool, int], float]
"""Seconds for each token and cell, by whether attention is flash and by the width of the pass."""


@cache
def measure_rates(heads: Heads, layers: int, threads: int) -> Rates:
    """Each case is timed twice, some time apart, so that neither a stall nor a lucky try decides."""
    tries: dict[tuple[bool, int], list[float]] = {case: [] for case in product((False, True), _WIDTHS)}
    for flash, width in [*tries] * 2:
        tries[flash, width] += attention_seconds(heads, width, _MEASURED_CELLS, threads, flash=flash)
    return {
        (flash, width): median_low(seconds) * layers / width / _MEASURED_CELLS
        for (flash, width), seconds in tries.items()
    }


class AttentionChoice:
    """Switches once the other kind would have saved what a switch costs, so a wrong stay loses at most that."""

    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._regret = 0.0

    def next_is_flash(self, slots: Sequence[Slot], cells: int, switch_seconds: float, *, flash: bool) -> bool:
        """`cells` are in the cache before this pass, and `flash` is the kind in use."""
        width = 1 if len(slots) == 1 else _TILE if len(slots) >= _TILE else 8
        padded = -(-(cells + len(slots)) // PADDING) * PADDING
        plain_seconds = self._rates[False, width] * len(slots) * padded
        flash_seconds = self._rates[True, width] * sum(slot.position + 1 for slot in slots)
        loss = flash_seconds - plain_seconds if flash else plain_seconds - flash_seconds
        self._regret = max(self._regret + loss, 0.0)
        if self._regret <= switch_seconds:
            return flash
        self._regret = 0.0
        return not flash
