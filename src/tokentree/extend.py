"""The seams of the engine, for people who add a drafter, a constraint or a back end.

`docs/extending.md` shows each in use.
"""

from .backends.caches.checkpoints import Checkpoints
from .backends.caches.tree import TreeCache
from .backends.protocol import Backend, Evaluation, Logits, Path, Runtime, Slot
from .backends.registry import LoadSettings, register_backend
from .constraints.after import After
from .constraints.protocol import Constraint
from .drafting.protocol import Drafter, Guess, Stakes
from .tokenizer.tokenizer import Tokenizer
from .tokenizer.vocabulary import Vocabulary

__all__ = [
    "After",
    "Backend",
    "Checkpoints",
    "Constraint",
    "Drafter",
    "Evaluation",
    "Guess",
    "LoadSettings",
    "Logits",
    "Path",
    "Runtime",
    "Slot",
    "Stakes",
    "Tokenizer",
    "TreeCache",
    "Vocabulary",
    "register_backend",
]
