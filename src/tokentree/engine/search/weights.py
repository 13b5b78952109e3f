"""The log-weights that the beam searches give to each next token."""

from collections.abc import Sequence

import numpy as np

from ...backends.protocol import Logits
from .protocol import Fan, check_finite, log_sum_exp
from .sampling import temper


def step_weights(fans: Sequence[Fan], *, renormalize: bool) -> list[Logits]:
    """One row for each fan. Without `renormalize`, what the masks forbid is lost, not shared out."""
    rows = [_own_weights(fan) for fan in fans]
    if not renormalize:
        return rows
    totals = [log_sum_exp(row) for row in rows]
    if are_roots(fans):  # They are alternative spellings of one prompt, so they share one distribution.
        joint = np.logaddexp.reduce(
            [total + fan.hypothesis.weight for fan, total in zip(fans, totals, strict=True)]
        )
        totals = [float(joint)] * len(fans)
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
    return temper(scores, options) + (peak - normaliser) / temperature
