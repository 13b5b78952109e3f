"""`Model`, and the ways to get one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

from .backends.cache import TreeCache
from .backends.loading import open_model, wrap_transformers
from .backends.protocol import Backend
from .decoding.batching import run_many
from .decoding.choice import Chooser
from .decoding.driver import Task
from .decoding.engine import Engine
from .decoding.generation import generation
from .decoding.scoring import scoring
from .options import ChoiceOptions, Options, Prompt, Request, utf8
from .results import Choice, Chunk, Completion, Score
from .stream import Stream
from .text.edits import Edit
from .text.tokenizer import Tokenizer


class Model:
    """A language model. Calls from several threads are safe, and share forward passes.

    `docs/reference.md` lists the keyword options.
    """

    def __init__(self, backend: Backend, tokenizer: Tokenizer) -> None:
        self._engine = Engine(backend, tokenizer)
        self._driver = self._engine.driver
        self._tokenizer = tokenizer

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its output can have together."""
        return self._driver.backend.context

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continue a string or token ids, or answer chat messages."""
        return self._driver.finish(self._generation(prompt, options))

    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """Like `generate`, yielding the text as it settles."""
        chunks: deque[Chunk] = deque()
        return Stream(self._driver, self._generation(prompt, options, chunks.append), chunks)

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
        self._driver.check_open()
        return self._driver.finish(Chooser(self._engine, options).task(prompt, ChoiceOptions.parse(settings)))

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
        chooser = Chooser(self._engine, options)

        def make(prompt: Prompt, given: Mapping[str, Any]) -> Task[Choice]:
            self._driver.check_open()
            return chooser.task(prompt, ChoiceOptions.parse(given))

        return run_many(self._driver, prompts, settings, make, on_error)

    def edit(self, text: str, instruction: str = "", *, snippet: str | None = None, **options: Any) -> Completion:
        """Rewrite `text`, which also serves as the prediction. Raises `IncompleteError` if cut short.

        `snippet` is an abbreviated edit to merge in, for fast-apply models.
        """
        edit, stream = self._start_edit(text, instruction, snippet, options)
        return edit.finish(stream.result)

    def score(self, prompt: Prompt, continuation: str | Sequence[int]) -> Score:
        """The model's log-probability for `continuation`, tokenised on its own, after `prompt`."""
        self._driver.check_open()
        return self._driver.finish(scoring(self._tokenizer, self.context, prompt, continuation))

    def tokenize(self, text: str) -> list[int]:
        """The ids of `text`, which may spell special tokens. No BOS token is added."""
        self._driver.check_open()
        utf8(text, "the text")
        return self._tokenizer.encode(text)

    def close(self) -> None:
        """Free the model's memory. Calls that are still running fail."""
        self._driver.close()
        self._tokenizer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _generation(
        self, prompt: Prompt, options: Mapping[str, Any], emit: Callable[[Chunk], None] | None = None
    ) -> Task[Completion]:
        self._driver.check_open()
        return generation(self._engine, prompt, Options.parse(options), emit)

    def _start_edit(
        self, text: str, instruction: str, snippet: str | None, options: Mapping[str, Any]
    ) -> tuple[Edit, Stream]:
        self._driver.check_open()
        edit = Edit(self._tokenizer, text, instruction, snippet)
        settings = edit.options(self.context, options, drafts=self._driver.backend.branches)
        return edit, self.stream(edit.messages, **settings)


def load(
    model: str | os.PathLike[str],
    *,
    threads: int | None = None,
    context: int | None = None,
    device: str | None = None,
    dtype: object = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Load a hub id or folder on transformers, or a GGUF file or `org/repo:QUANT` on llama.cpp."""
    runtime, tokenizer = open_model(
        model,
        threads=threads,
        context=context,
        device=device,
        dtype=dtype,
        revision=revision,
        trust_remote_code=trust_remote_code,
    )
    return Model(TreeCache(runtime), tokenizer)


def from_transformers(model: Any, tokenizer: Any, *, context: int | None = None) -> Model:
    """Use a model that is already loaded. It is left unchanged, so its weights are not prepacked."""
    runtime, ours = wrap_transformers(model, tokenizer, context)
    return Model(TreeCache(runtime), ours)
