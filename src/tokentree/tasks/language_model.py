"""What tasks need of a model."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from ..chat.messages import instructed
from ..tokenizer.tokenizer import Tokenizer

Messages = list[dict[str, str]]


class LanguageModel(Protocol):
    @property
    def context(self) -> int | None: ...
    @property
    def tokenizer(self) -> Tokenizer | None: ...
    @property
    def predicts(self) -> bool: ...
    @property
    def stream(self) -> Callable[..., Any]: ...
    @property
    def generate_many(self) -> Callable[..., Iterator[Any]]: ...
    @property
    def choose_many(self) -> Callable[..., Iterator[Any]]: ...


def count_tokens(model: LanguageModel, text: str) -> int:
    """For a hosted model, an estimate."""
    tokenizer, data = model.tokenizer, text.encode()
    return len(tokenizer.continuation(data, lossy=True)) if tokenizer else len(data) // 3 + 1


def turn(request: str, answer: str | None = None) -> Messages:
    reply = [] if answer is None else [{"role": "assistant", "content": answer}]
    return [{"role": "user", "content": request}, *reply]


def few_shot(model: LanguageModel, task: str, examples: Iterable[tuple[str, str]], text: str) -> Messages:
    """The task as the system message, each example as an earlier turn, and the text."""
    first, *rest = [message for pair in (*examples, (text, None)) for message in turn(*pair)]
    if not model.tokenizer:
        return [{"role": "system", "content": task}, first, *rest]
    return [*instructed(model.tokenizer, task, first["content"]), *rest]
