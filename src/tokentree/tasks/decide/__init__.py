"""Typed questions about a state, answered with probabilities."""

from .decider import decide_many
from .question import Question

__all__ = ["Question", "decide_many"]
