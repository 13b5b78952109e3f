"""Steer how a language model decodes. Start with `tokentree.load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from .chat.template import Template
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
from .results import (
    Answer,
    Choice,
    Chunk,
    Completion,
    Field,
    PartialCall,
    Score,
    Stats,
    TokenLogprob,
    ToolCall,
    TraceStep,
)

if TYPE_CHECKING:
    from .aio import AsyncModel
    from .constraints.processors import transformers_processor
    from .model import Model, connect, from_transformers, load
    from .options import Prompt, Request
    from .streams import AsyncStream, Stream
    from .tasks.decide import Question
    from .tasks.edit import Change, EditResult
    from .tasks.extract.quote import Entity, Quote

__version__ = "0.2.0"

__all__ = [
    "Answer",
    "AsyncModel",
    "AsyncStream",
    "CallTimeoutError",
    "Change",
    "Choice",
    "Chunk",
    "Completion",
    "ConstraintError",
    "ContextError",
    "EditError",
    "EditResult",
    "Entity",
    "Error",
    "Field",
    "IncompleteError",
    "InputError",
    "LoadError",
    "Model",
    "PartialCall",
    "Prompt",
    "Question",
    "Quote",
    "RemoteError",
    "Request",
    "Score",
    "Stats",
    "Stream",
    "Template",
    "TokenLogprob",
    "ToolCall",
    "TraceStep",
    "connect",
    "from_transformers",
    "load",
    "transformers_processor",
]

# These need numpy and pydantic, which `tokentree --help` should not wait for.
_LAZY = {
    "AsyncModel": ".aio",
    "AsyncStream": ".streams",
    "Prompt": ".options",
    "Question": ".tasks.decide",
    "Entity": ".tasks.extract.quote",
    "Quote": ".tasks.extract.quote",
    "Change": ".tasks.edit",
    "EditResult": ".tasks.edit",
    "Model": ".model",
    "Request": ".options",
    "Stream": ".streams",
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
