"""`Model`, and the ways to get one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

from .backends.loading import check_counts, extra, open_model, wrap_transformers
from .options import ChoiceOptions, Options, Prompt, Request, utf8
from .results import Choice, Chunk, Completion, Emit, Score
from .runner import LocalRunner, Runner
from .scheduling.batching import run_many
from .scheduling.tasks import Task
from .stream import Stream
from .text.edits import Edit
from .text.tokenizer import Tokenizer

_CACHE_MB = 64


class Model:
    """A language model. Calls from several threads are safe, and share forward passes.

    `docs/reference.md` lists the keyword options.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._driver = runner.driver

    @property
    def context(self) -> int | None:
        """The most tokens that a prompt and its output can have together. A hosted API does not say."""
        engine = self._runner.engine
        return engine.context if engine else None

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The vocabulary as bytes, and the chat template. A hosted API has none."""
        engine = self._runner.engine
        return engine.tokenizer if engine else None

    @property
    def predicts(self) -> bool:
        """Whether `generate` takes a `prediction`."""
        engine = self._runner.engine
        return not engine or (engine.traits.branches and not engine.traits.partial)

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continue a string or token ids, or answer chat messages."""
        return self._driver.finish(self._generation(prompt, options))

    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """Like `generate`, yielding the text as it settles."""
        return self._stream(prompt, Options.parse(options))

    @overload
    def generate_many(
        self, prompts: Iterable[Prompt | Request], *, on_error: Literal["raise"] = "raise", **options: Any
    ) -> Iterator[Completion]: ...
    @overload
    def generate_many(
        self, prompts: Iterable[Prompt | Request], *, on_error: Literal["return"], **options: Any
    ) -> Iterator[Completion | Exception]: ...
    def generate_many(
        self, prompts: Iterable[Prompt | Request], *, on_error: str = "raise", **options: Any
    ) -> Iterator[Completion | Exception]:
        """Generate for each prompt in shared passes, and yield the results in order."""
        Options.parse(options)
        return run_many(self._driver, prompts, options, self._generation, on_error)

    def choose(self, prompt: Prompt, options: Any, **settings: Any) -> Choice:
        """The likeliest of a list of strings, an `Enum` or a `Literal`, with each one's probability."""
        return self._driver.finish(self._chooser(options)(prompt, settings))

    @overload
    def choose_many(
        self,
        prompts: Iterable[Prompt | Request],
        options: Any,
        *,
        on_error: Literal["raise"] = "raise",
        **settings: Any,
    ) -> Iterator[Choice]: ...
    @overload
    def choose_many(
        self, prompts: Iterable[Prompt | Request], options: Any, *, on_error: Literal["return"], **settings: Any
    ) -> Iterator[Choice | Exception]: ...
    def choose_many(
        self, prompts: Iterable[Prompt | Request], options: Any, *, on_error: str = "raise", **settings: Any
    ) -> Iterator[Choice | Exception]:
        """Choose for each prompt in shared passes, and yield the results in order."""
        ChoiceOptions.parse(settings)
        return run_many(self._driver, prompts, settings, self._chooser(options), on_error)

    def edit(self, text: str, instruction: str = "", *, snippet: str | None = None, **options: Any) -> Completion:
        """Rewrite `text`, which also serves as the prediction. Raises `IncompleteError` if cut short.

        `snippet` is an abbreviated edit to merge in, for fast-apply models.
        """
        edit, stream = self._start_edit(text, instruction, snippet, options)
        return edit.finish(stream.result)

    def score(self, prompt: Prompt, continuation: str | Sequence[int]) -> Score:
        """The model's log-probability for `continuation`, tokenised on its own, after `prompt`."""
        self._driver.check_open()
        return self._driver.finish(self._runner.scoring(prompt, continuation))

    def tokenize(self, text: str) -> list[int]:
        """The ids of `text`, which may spell special tokens. No BOS token is added."""
        self._driver.check_open()
        utf8(text, "the text")
        return self._runner.tokenize(text)

    def close(self) -> None:
        """Free the model's memory. Calls that are still running fail."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _generation(
        self, prompt: Prompt, options: Mapping[str, Any], emit: Emit | None = None, owner: str = ""
    ) -> Task[Completion]:
        self._driver.check_open()
        return self._runner.generation(prompt, Options.parse(options), emit, owner)

    def _stream(self, prompt: Prompt, options: Options) -> Stream:
        self._driver.check_open()
        chunks: deque[Chunk] = deque()
        return Stream(self._driver, self._runner.generation(prompt, options, chunks.append, ""), chunks)

    def _chooser(self, options: Any) -> Callable[[Prompt, Mapping[str, Any]], Task[Choice]]:
        self._driver.check_open()
        make = self._runner.chooser(options)
        return lambda prompt, settings: make(prompt, ChoiceOptions.parse(settings))

    def _start_edit(
        self, text: str, instruction: str, snippet: str | None, options: Mapping[str, Any]
    ) -> tuple[Edit, Stream]:
        self._driver.check_open()
        engine = self._runner.engine
        edit = Edit(engine.tokenizer if engine else None, text, instruction, snippet)
        drafts = bool(engine and engine.traits.branches and not engine.traits.partial)
        return edit, self._stream(edit.messages, edit.options(self.context or 0, options, drafts=drafts))


def load(
    model: str | os.PathLike[str],
    *,
    threads: int | None = None,
    context: int | None = None,
    device: str | None = None,
    dtype: object = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    draft_model: str | os.PathLike[str] | Model | None = None,
    cache_mb: int = _CACHE_MB,
) -> Model:
    """Load a hub id or folder on transformers, or a GGUF file or `org/repo:QUANT` on llama.cpp.

    `draft_model` is a small model with the same vocabulary. `cache_mb` is the memory for earlier prompts.
    """
    common: dict[str, Any] = {"threads": threads, "device": device, "trust_remote_code": trust_remote_code}
    runner = LocalRunner(
        *open_model(model, context=context, dtype=dtype, revision=revision, cache_mb=cache_mb, **common)
    )
    if draft_model is not None:
        helper = draft_model if isinstance(draft_model, Model) else load(draft_model, cache_mb=cache_mb, **common)
        runner.draft_with(helper._runner, owned=helper is not draft_model)
    return Model(runner)


def from_transformers(
    model: Any, tokenizer: Any, *, context: int | None = None, cache_mb: int = _CACHE_MB
) -> Model:
    """Use a model that is already loaded. It is left unchanged, so its weights are not prepacked."""
    return Model(LocalRunner(*wrap_transformers(model, tokenizer, context, cache_mb)))


def connect(
    url: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    tokenizer: Any = None,
    *,
    concurrency: int = 16,
    bias_limit: int = 300,
    timeout: float = 600.0,
    max_retries: int = 2,
) -> Model:
    """Use a model on vLLM, llama-server or any API like OpenAI's. Nothing is sent before the first call.

    `url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`.
    """
    check_counts(concurrency=concurrency, bias_limit=bias_limit)
    with extra("remote"):
        from .remote import Client, RemoteRunner
    return Model(
        RemoteRunner(Client(url, api_key, concurrency, timeout, max_retries), model, tokenizer, bias_limit)
    )
