"""The seams of the engine, for people who add a drafter, a constraint, a back end or a front door.

`docs/extending.md` shows each in use.
"""

from .backends.caches.checkpoints import Checkpoints
from .backends.caches.tree import TreeCache
from .backends.loading import extra
from .backends.protocol import Backend, Evaluation, Logits, Path, Runtime, Slot
from .backends.registry import LoadSettings, register_backend
from .constraints.after import After
from .constraints.protocol import Constraint
from .decoding.plan import prompt_tokens
from .drafting.protocol import Drafter, Guess, Stakes
from .options import MAX_PREDICTION, ChoiceOptions, Options, labels
from .text.cursor import at_cursor
from .text.tokenizer import Tokenizer
from .text.vocabulary import Vocabulary

__all__ = [
    "MAX_PREDICTION",
    "After",
    "Backend",
    "Checkpoints",
    "ChoiceOptions",
    "Constraint",
    "Drafter",
    "Evaluation",
    "Guess",
    "LoadSettings",
    "Logits",
    "Options",
    "Path",
    "Runtime",
    "Slot",
    "Stakes",
    "Tokenizer",
    "TreeCache",
    "Vocabulary",
    "at_cursor",
    "extra",
    "labels",
    "prompt_tokens",
    "register_backend",
]
