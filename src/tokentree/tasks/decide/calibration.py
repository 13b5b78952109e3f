"""How the model's probabilities and the examples' vote become one distribution."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_FOLDS = 5
_WEIGHT_SPREAD, _BIAS_SPREAD = 1.0, 0.7  # Of the priors, on the logarithm of a weight and on a bias.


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

    def held_out_loss(biased: bool) -> float:
        fits = (_fit(usual, evidence[~out], right[~out], biased) for out in folds)
        return sum(fit.loss(evidence[out], right[out]) for fit, out in zip(fits, folds, strict=True))

    losses = [usual.loss(evidence, right), held_out_loss(False), held_out_loss(True)]
    best = losses.index(min(losses))
    return _fit(usual, evidence, right, biased=best == 2) if best else usual


def _fit(usual: Calibration, evidence: Floats, right: NDArray[np.intp], biased: bool) -> Calibration:
    from scipy.optimize import minimize

    spreads = np.array([_WEIGHT_SPREAD] * 2 + [_BIAS_SPREAD * biased] * len(usual.biases))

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
