"""The log-weights that the beam searches give to each next token."""

import math
from collections.abc import Sequence

import numpy as np

from ...backends.protocol import Logits
from ...options import Options
from .protocol import Fan, check_finite, log_sum_exp


def step_weights(fans: Sequence[Fan], *, renormalize: bool) -> list[Logits]:
    """One row for each fan. Without `renormalize`, what the masks forbid is lost, not shared out."""
    rows = [_own_weights(fan) for fan in fans]
    if not renormalize:
        return rows
    totals = [log_sum_exp(row) for row in rows]
    if are_roots(fans):  # They are alternative spellings of one prompt, so they share one distribution.
        weighted = [total + fan.hypothesis.weight for fan, total in zip(fans, totals, strict=True)]
        totals = [float(np.logaddexp.reduce(weighted))] * len(fans)
    return [row - total if total > -np.inf else row for row, total in zip(rows, totals, strict=True)]


def are_roots(fans: Sequence[Fan]) -> bool:
    return fans[0].hypothesis.parent is None


def _own_weights(fan: Fan) -> Logits:
    options, scores = fan.rules.options, fan.scores
    peak = float(scores.max())
    check_finite(peak)
    if peak == -np.inf:
        return scores
    temperature = options.effective_temperature
    normaliser = fan.normaliser if temperature == 1 else temperature * log_sum_exp(fan.logits / temperature)
    if temperature == 1 and not options.truncates:
        return scores - normaliser
    return _temper(scores, options) + (peak - normaliser) / temperature


def _temper(scores: Logits, options: Options) -> Logits:
    """Apply temperature, top-k, top-p and min-p, in transformers' order. The best score becomes 0."""
    with np.errstate(over="ignore"):
        scores = scores - np.float32(scores.max())
        scores /= options.effective_temperature
    floor = math.log(options.min_p) if options.min_p else -np.inf
    if 0 < options.top_k < len(scores):
        scores[scores < np.partition(scores, -options.top_k)[-options.top_k]] = -np.inf
    if options.top_p < 1:
        ranked = np.sort(scores[scores > -40])[::-1]
        mass = np.cumsum(np.exp(ranked), dtype=np.float64)
        floor = max(floor, float(ranked[np.searchsorted(mass, options.top_p * mass[-1])]))
    if floor > -np.inf:
        scores[scores < floor] = -np.inf
    return scores
