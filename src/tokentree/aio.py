"""`model.aio`: each plain method run on a thread for asyncio, where cancelling stops its work."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from .deadline import Deadline
from .keywords import ChooseKeywords, DecideKeywords, ExtractKeywords, GenerateKeywords
from .options import Prompt, Request
from .results import Answer, Choice, Completion
from .streams import AsyncStream
from .sync import SyncModel
from .tasks.decide import Question

P = ParamSpec("P")
T = TypeVar("T")

# These threads prepare requests and then sleep. One is started only when all the others are busy.
_threads = ThreadPoolExecutor(1024, thread_name_prefix="tokentree-call")


def _awaited(
    method: Callable[Concatenate[SyncModel, P], T],
) -> Callable[Concatenate["AsyncModel", P], Coroutine[Any, Any, T]]:
    """A plain method's twin. Type checkers carry no overloads through this, so those methods are written out."""

    @wraps(method)
    async def twin(self: "AsyncModel", /, *arguments: P.args, **options: P.kwargs) -> T:
        return await self.call(method, self._model, *arguments, **options)

    return twin


class AsyncModel:
    def __init__(self, model: SyncModel, wake: Callable[[], None]) -> None:
        """`wake` makes the model's waiting callers look at their deadlines again."""
        self._model = model
        self._wake = wake

    choose = _awaited(SyncModel.choose)
    decide = _awaited(SyncModel.decide)
    edit = _awaited(SyncModel.edit)
    edit_files = _awaited(SyncModel.edit_files)
    score = _awaited(SyncModel.score)
    tokenize = _awaited(SyncModel.tokenize)
    close = _awaited(SyncModel.close)

    @overload
    async def generate(
        self, prompt: Prompt, *, schema: type[T], **options: Unpack[GenerateKeywords]
    ) -> Completion[T]: ...
    @overload
    async def generate(
        self, prompt: Prompt, *, schema: object = None, **options: Unpack[GenerateKeywords]
    ) -> Completion: ...
    async def generate(self, prompt: Prompt, **options: Any) -> Completion:
        return await self.call(self._model.generate, prompt, **options)

    @overload
    def stream(self, prompt: Prompt, *, schema: type[T], **options: Unpack[GenerateKeywords]) -> AsyncStream[T]: ...
    @overload
    def stream(
        self, prompt: Prompt, *, schema: object = None, **options: Unpack[GenerateKeywords]
    ) -> AsyncStream[Any]: ...
    def stream(self, prompt: Prompt, **options: Any) -> AsyncStream[Any]:
        """Starts when it is first read. Chunks then wait for the reader, so a slow one holds nobody up."""
        on_chunk = options.pop("on_chunk", None)
        return AsyncStream(lambda emit: self.generate(prompt, on_chunk=emit, **options), on_chunk)

    @overload
    def generate_many(
        self,
        prompts: Iterable[Prompt | Request],
        *,
        on_error: Literal["raise"] = "raise",
        schema: object = None,
        **options: Unpack[GenerateKeywords],
    ) -> AsyncIterator[Completion]: ...
    @overload
    def generate_many(
        self,
        prompts: Iterable[Prompt | Request],
        *,
        on_error: Literal["return"],
        schema: object = None,
        **options: Unpack[GenerateKeywords],
    ) -> AsyncIterator[Completion | Exception]: ...
    def generate_many(self, prompts: Iterable[Prompt | Request], **options: Any) -> AsyncIterator[Any]:
        return self._iterate(partial(self._model.generate_many, prompts, **options))

    @overload
    def choose_many(
        self,
        prompts: Iterable[Prompt | Request],
        options: Any,
        *,
        on_error: Literal["raise"] = "raise",
        **settings: Unpack[ChooseKeywords],
    ) -> AsyncIterator[Choice]: ...
    @overload
    def choose_many(
        self,
        prompts: Iterable[Prompt | Request],
        options: Any,
        *,
        on_error: Literal["return"],
        **settings: Unpack[ChooseKeywords],
    ) -> AsyncIterator[Choice | Exception]: ...
    def choose_many(self, prompts: Iterable[Prompt | Request], options: Any, **settings: Any) -> AsyncIterator[Any]:
        return self._iterate(partial(self._model.choose_many, prompts, options, **settings))

    @overload
    def decide_many(
        self,
        states: Iterable[Any],
        questions: Mapping[Any, Question],
        *,
        on_error: Literal["raise"] = "raise",
        **settings: Unpack[DecideKeywords],
    ) -> AsyncIterator[dict[Any, Answer]]: ...
    @overload
    def decide_many(
        self,
        states: Iterable[Any],
        questions: Mapping[Any, Question],
        *,
        on_error: Literal["return"],
        **settings: Unpack[DecideKeywords],
    ) -> AsyncIterator[dict[Any, Answer] | Exception]: ...
    def decide_many(
        self, states: Iterable[Any], questions: Mapping[Any, Question], **settings: Any
    ) -> AsyncIterator[Any]:
        return self._iterate(partial(self._model.decide_many, states, questions, **settings))

    @overload
    async def extract(self, text: str, schema: type[T], **options: Unpack[ExtractKeywords]) -> Completion[T]: ...
    @overload
    async def extract(self, text: str, schema: object, **options: Unpack[ExtractKeywords]) -> Completion: ...
    async def extract(self, text: str, schema: object, **options: Any) -> Completion:
        return await self.call(self._model.extract, text, schema, **options)

    @overload
    def extract_many(
        self,
        texts: Iterable[str | Request],
        schema: object,
        *,
        on_error: Literal["raise"] = "raise",
        **options: Unpack[ExtractKeywords],
    ) -> AsyncIterator[Completion]: ...
    @overload
    def extract_many(
        self,
        texts: Iterable[str | Request],
        schema: object,
        *,
        on_error: Literal["return"],
        **options: Unpack[ExtractKeywords],
    ) -> AsyncIterator[Completion | Exception]: ...
    def extract_many(self, texts: Iterable[str | Request], schema: object, **options: Any) -> AsyncIterator[Any]:
        return self._iterate(partial(self._model.extract_many, texts, schema, **options))

    async def call(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
        """Run a function that uses the model's plain methods on a thread. Cancelling stops those calls."""
        return await self._run(partial(function, *arguments, **options), Deadline(background=True))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, work: Callable[[], T], deadline: Deadline) -> T:
        with deadline.applied():
            context = contextvars.copy_context()
        try:
            return await asyncio.get_running_loop().run_in_executor(_threads, context.run, work)
        except asyncio.CancelledError:
            deadline.cancel()
            self._wake()
            raise

    async def _iterate(self, start: Callable[[], Iterator[T]]) -> AsyncIterator[T]:
        deadline = Deadline(background=True)
        try:
            results = await self._run(start, deadline)
            while (result := await self._run(partial(next, results, None), deadline)) is not None:
                yield result
        finally:
            deadline.cancel()
