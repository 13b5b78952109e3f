"""How the model's probabilities and the examples' vote become one distribution."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_FOLDS = 5
_WEIGHT_SPREAD, _BIAS_SPREAD = 1.0, 0.7  # Of the priors, on the logarithm of a weight and on a bias.
_LIKING_SPREAD = 10.0  # Of the prior on a bias where there are no examples.


class Calibration(NamedTuple):
    """Evidence has a row for each label: the model's log-probability, and the vote."""

    weights: Floats
    """For those two. The first is one over the temperature."""
    biases: Floats

    def log_probabilities(self, evidence: Floats) -> Floats:
        logits = evidence @ self.weights + self.biases
        result: Floats = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
        return result

    def loss(self, evidence: Floats, right: NDArray[np.intp]) -> float:
        return -float(self.log_probabilities(evidence)[np.arange(len(right)), right].sum())


def calibrated(usual: Calibration, evidence: Floats, right: NDArray[np.intp]) -> Calibration:
    """The usual calibration, fitted weights, or fitted weights and biases: whichever does best on rows left out."""
    folds = [np.arange(len(right)) % _FOLDS == fold for fold in range(_FOLDS)]

    def held_out_loss(bias_spread: float) -> float:
        fits = (_fit(usual, evidence[~out], right[~out], _WEIGHT_SPREAD, bias_spread) for out in folds)
        return sum(fit.loss(evidence[out], right[out]) for fit, out in zip(fits, folds, strict=True))

    losses = [usual.loss(evidence, right), held_out_loss(0), held_out_loss(_BIAS_SPREAD)]
    best = losses.index(min(losses))
    return _fit(usual, evidence, right, _WEIGHT_SPREAD, _BIAS_SPREAD * (best == 2)) if best else usual


def debiased(usual: Calibration, evidence: Floats) -> Calibration:
    """The biases that let each label win where it is the state itself. `evidence` is for those states, in order."""
    return _fit(usual, evidence, np.arange(len(evidence)), 0, _LIKING_SPREAD)


def _fit(
    usual: Calibration, evidence: Floats, right: NDArray[np.intp], weight_spread: float, bias_spread: float
) -> Calibration:
    from scipy.optimize import minimize

    spreads = np.array([weight_spread] * 2 + [bias_spread] * len(usual.biases))

    def moved(steps: Floats) -> Calibration:
        return Calibration(usual.weights * np.exp((spreads * steps)[:2]), usual.biases + (spreads * steps)[2:])

    def objective(steps: Floats) -> tuple[float, Floats]:
        calibration = moved(steps)
        errors = np.exp(calibration.log_probabilities(evidence))
        errors[np.arange(len(right)), right] -= 1
        slopes = np.concatenate([np.einsum("rl,rlw->w", errors, evidence) * calibration.weights, errors.sum(0)])
        return calibration.loss(evidence, right) + float(steps @ steps) / 2, spreads * slopes + steps

    bounds = [(-6, 6)] * len(spreads)
    return moved(minimize(objective, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", bounds=bounds).x)
