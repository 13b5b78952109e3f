"""Steer how a language model decodes. Start with `tokentree.load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import (
    CallTimeoutError,
    ConstraintError,
    ContextError,
    EditError,
    Error,
    IncompleteError,
    InputError,
    LoadError,
    RemoteError,
)
from .results import Choice, Chunk, Completion, Score, Stats, TokenLogprob, TraceStep

if TYPE_CHECKING:
    from .constraints.processors import transformers_processor
    from .model import Model, connect, from_transformers, load
    from .options import Request
    from .stream import Stream

__all__ = [
    "CallTimeoutError",
    "Choice",
    "Chunk",
    "Completion",
    "ConstraintError",
    "ContextError",
    "EditError",
    "Error",
    "IncompleteError",
    "InputError",
    "LoadError",
    "Model",
    "RemoteError",
    "Request",
    "Score",
    "Stats",
    "Stream",
    "TokenLogprob",
    "TraceStep",
    "connect",
    "from_transformers",
    "load",
    "transformers_processor",
]

# These need numpy and pydantic, which `tokentree --help` should not wait for.
_LAZY = {
    "Model": ".model",
    "Request": ".options",
    "Stream": ".stream",
    "connect": ".model",
    "from_transformers": ".model",
    "load": ".model",
    "transformers_processor": ".constraints.processors",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tokentree' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
