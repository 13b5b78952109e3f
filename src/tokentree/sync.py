"""A model's plain methods. `aio.py` has their twins."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from .deadline import time_limit
from .engine.base import BaseEngine
from .engine.batching import run_many
from .engine.scheduling.tasks import Task
from .errors import utf8
from .keywords import ChooseKeywords, DecideKeywords, DecodingKeywords, ExtractKeywords, GenerateKeywords
from .options import ChoiceOptions, Options, Prompt, Request, labels
from .results import Answer, Choice, Chunk, Completion, Emit, Score
from .streams import Stream
from .tasks.decide import Question, decide_many
from .tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from .tasks.edit import EditResult

T = TypeVar("T")
_CHOOSERS = 32  # Sets of options whose tries `choose_many` keeps.


class SyncModel:
    def __init__(self, engine: BaseEngine) -> None:
        self._engine = engine

    @property
    def name(self) -> str:
        """The hub id, the file's name, or the name that a server gives it."""
        return self._engine.name

    @property
    def context(self) -> int | None:
        """The most tokens that a prompt and its output can have together. A hosted API does not say."""
        spec = self._engine.spec
        return spec.context if spec else None

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The vocabulary as bytes, and the chat template. A hosted API has none."""
        spec = self._engine.spec
        return spec.tokenizer if spec else None

    @property
    def predicts(self) -> bool:
        """Whether `generate` takes a `prediction`."""
        return self._engine.predicts

    @overload
    def generate(
        self, prompt: Prompt, *, schema: type[T], **options: Unpack[GenerateKeywords]
    ) -> Completion[T]: ...
    @overload
    def generate(
        self, prompt: Prompt, *, schema: object = None, **options: Unpack[GenerateKeywords]
    ) -> Completion: ...
    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continue a string or token ids, or answer chat messages."""
        return self._engine.finish(self._generation(prompt, options))

    @overload
    def stream(self, prompt: Prompt, *, schema: type[T], **options: Unpack[GenerateKeywords]) -> Stream[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, schema: object = None, **options: Unpack[GenerateKeywords]) -> Stream: ...
    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """Like `generate`, yielding the text as it settles."""
        chunks: deque[Chunk] = deque()
        return Stream(self._engine, self._generation(prompt, options, chunks.append), chunks)

    @overload
    def generate_many(
        self,
        prompts: Iterable[Prompt | Request],
        *,
        on_error: Literal["raise"] = "raise",
        schema: type[T],
        **options: Unpack[GenerateKeywords],
    ) -> Iterator[Completion[T]]: ...
    @overload
    def generate_many(
        self,
        prompts: Iterable[Prompt | Request],
        *,
        on_error: Literal["raise"] = "raise",
        schema: object = None,
        **options: Unpack[GenerateKeywords],
    ) -> Iterator[Completion]: ...
    @overload
    def generate_many(
        self,
        prompts: Iterable[Prompt | Request],
        *,
        on_error: Literal["return"],
        schema: object = None,
        **options: Unpack[GenerateKeywords],
    ) -> Iterator[Completion | Exception]: ...
    def generate_many(
        self, prompts: Iterable[Prompt | Request], *, on_error: str = "raise", **options: Any
    ) -> Iterator[Completion | Exception]:
        """Generate for each prompt in shared passes, and yield the results in order.

        Output that `max_tokens` cuts is a result and no error, although its `value` raises `IncompleteError`.
        """
        Options.parse(options)
        return run_many(self._engine, prompts, options, self._generation, on_error)

    def choose(self, prompt: Prompt, options: Any, **settings: Unpack[ChooseKeywords]) -> Choice:
        """The likeliest of a list of strings, an `Enum` or a `Literal`, with each one's probability."""
        return self._engine.finish(self._chooser(options)(prompt, settings))

    @overload
    def choose_many(
        self,
        prompts: Iterable[Prompt | Request],
        options: Any,
        *,
        on_error: Literal["raise"] = "raise",
        **settings: Unpack[ChooseKeywords],
    ) -> Iterator[Choice]: ...
    @overload
    def choose_many(
        self,
        prompts: Iterable[Prompt | Request],
        options: Any,
        *,
        on_error: Literal["return"],
        **settings: Unpack[ChooseKeywords],
    ) -> Iterator[Choice | Exception]: ...
    def choose_many(
        self, prompts: Iterable[Prompt | Request], options: Any, *, on_error: str = "raise", **settings: Any
    ) -> Iterator[Choice | Exception]:
        """Choose for each prompt in shared passes, and yield the results in order.

        A `Request` may bring `options` of its own.
        """
        ChoiceOptions.parse(settings)
        usual, others = self._chooser(options), lru_cache(_CHOOSERS)(self._chooser)

        def task(prompt: Prompt, keywords: Mapping[str, Any]) -> Task[Choice]:
            rest = dict(keywords)
            own = rest.pop("options", None)
            return (usual if own is None else others(tuple(labels(own, "options").values())))(prompt, rest)

        return run_many(self._engine, prompts, settings, task, on_error)

    def decide(
        self, state: Any, questions: Mapping[Any, Question], **settings: Unpack[DecideKeywords]
    ) -> dict[Any, Answer]:
        """Answer each question about a text, a JSON value or chat messages. No answer depends on another."""
        with time_limit(settings.pop("timeout", None)):
            (answers,) = self.decide_many([state], questions, **settings)
        return answers

    @overload
    def decide_many(
        self,
        states: Iterable[Any],
        questions: Mapping[Any, Question],
        *,
        on_error: Literal["raise"] = "raise",
        **settings: Unpack[DecideKeywords],
    ) -> Iterator[dict[Any, Answer]]: ...
    @overload
    def decide_many(
        self,
        states: Iterable[Any],
        questions: Mapping[Any, Question],
        *,
        on_error: Literal["return"],
        **settings: Unpack[DecideKeywords],
    ) -> Iterator[dict[Any, Answer] | Exception]: ...
    def decide_many(
        self, states: Iterable[Any], questions: Mapping[Any, Question], *, on_error: str = "raise", **settings: Any
    ) -> Iterator[dict[Any, Answer] | Exception]:
        """Decide for each state in shared passes, and yield the answers in order."""
        self._engine.check_open()
        return decide_many(self, states, questions, on_error, **settings)

    def edit(
        self,
        text: str,
        instruction: str = "",
        *,
        snippet: str | None = None,
        scope: str | tuple[int, int] = "auto",
        filename: str | None = None,
        check: bool = True,
        verify: Callable[[str], str | None] | None = None,
        on_progress: Callable[[str, float], None] | None = None,
        **options: Unpack[DecodingKeywords],
    ) -> "EditResult":
        """Change `text` as the instruction says. Of a long text, only the parts that it concerns are rewritten.

        `snippet` is an abbreviated edit to merge in. `scope` is "auto", "whole", a definition's name, or the first
        and last line. With `check`, a result that is damaged or loses something raises `EditError`. `verify` takes
        the new text, and returns `None` or a complaint for the model to fix.
        """
        name = "" if filename is None else filename
        utf8(name, "filename")
        return self.edit_files(
            {name: text},
            instruction,
            snippet=snippet,
            scope=scope,
            check=check,
            verify=(lambda texts: verify(texts[name])) if callable(verify) else verify,
            on_progress=on_progress,
            **options,
        )[name]

    def edit_files(
        self,
        texts: Mapping[str, str],
        instruction: str = "",
        *,
        snippet: str | None = None,
        scope: str | tuple[int, int] = "auto",
        check: bool = True,
        verify: Callable[[dict[str, str]], str | None] | None = None,
        on_progress: Callable[[str, float], None] | None = None,
        **options: Unpack[DecodingKeywords],
    ) -> dict[str, "EditResult"]:
        """Like `edit`, for one change to several texts by their file names. `verify` takes all the new texts."""
        from .tasks.edit import edit_files

        self._engine.check_open()
        rest: dict[str, Any] = {"snippet": snippet, "scope": scope, "check": check, "verify": verify, **options}
        with time_limit(rest.pop("timeout", None)):
            return edit_files(self, texts, instruction, on_progress=on_progress, **rest)

    @overload
    def extract(self, text: str, schema: type[T], **options: Unpack[ExtractKeywords]) -> Completion[T]: ...
    @overload
    def extract(self, text: str, schema: object, **options: Unpack[ExtractKeywords]) -> Completion: ...
    def extract(self, text: str, schema: object, **options: Any) -> Completion:
        """A record from `text`, whose quotes are exact spans of it. Raises `IncompleteError` if cut short."""
        from .tasks.extract import extract

        with time_limit(options.pop("timeout", None)):  # A long text takes several requests, which share the time.
            return extract(self, text, schema, **options)

    @overload
    def extract_many(
        self,
        texts: Iterable[str | Request],
        schema: object,
        *,
        on_error: Literal["raise"] = "raise",
        **options: Unpack[ExtractKeywords],
    ) -> Iterator[Completion]: ...
    @overload
    def extract_many(
        self,
        texts: Iterable[str | Request],
        schema: object,
        *,
        on_error: Literal["return"],
        **options: Unpack[ExtractKeywords],
    ) -> Iterator[Completion | Exception]: ...
    def extract_many(
        self, texts: Iterable[str | Request], schema: object, **options: Any
    ) -> Iterator[Completion | Exception]:
        """Extract from each text in shared passes, and yield the results in order. A cut record is an error."""
        from .tasks.extract import extract_many

        return extract_many(self, texts, schema, **options)

    def score(self, prompt: Prompt, continuation: str | Sequence[int], *, timeout: float | None = None) -> Score:
        """The model's log-probability for `continuation`, tokenised on its own, after `prompt`."""
        self._engine.check_open()
        with time_limit(timeout):
            return self._engine.finish(self._engine.scoring(prompt, continuation))

    def tokenize(self, text: str) -> list[int]:
        """The ids of `text`, which may spell special tokens. No BOS token is added."""
        self._engine.check_open()
        utf8(text, "the text")
        return self._engine.tokenize(text)

    def close(self) -> None:
        """Free the model's memory. Calls that are still running fail."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _generation(
        self, prompt: Prompt, keywords: Mapping[str, Any], emit: Emit | None = None
    ) -> Task[Completion]:
        self._engine.check_open()
        options = Options.parse(keywords)
        with time_limit(options.timeout):
            task = self._engine.generation(prompt, options, _both(emit, options.on_chunk))
        task.on_prefill = options.on_prefill
        return task

    def _chooser(self, options: Any) -> Callable[[Prompt, Mapping[str, Any]], Task[Choice]]:
        self._engine.check_open()
        make = self._engine.chooser(options)

        def task(prompt: Prompt, keywords: Mapping[str, Any]) -> Task[Choice]:
            settings = ChoiceOptions.parse(keywords)
            with time_limit(settings.timeout):
                return make(prompt, settings)

        return task


def _both(emit: Emit | None, on_chunk: Emit | None) -> Emit | None:
    """A stream's own listener and the caller's as one. Only the caller's can end a sample."""
    if not emit or not on_chunk:
        return emit or on_chunk

    def both(chunk: Chunk) -> bool | None:
        emit(chunk)
        return on_chunk(chunk)

    return both
