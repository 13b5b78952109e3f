"""What `Model` asks of a local or a remote model, and the local answer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol
from weakref import WeakKeyDictionary

from .backends.protocol import Backend
from .choice.chooser import Chooser
from .choice.scoring import scoring
from .decoding.engine import Engine
from .decoding.generation import generation
from .drafting.draft_model import Assistant
from .errors import InputError
from .options import ChoiceOptions, Options, Prompt
from .results import Choice, Completion, Emit, Score
from .scheduling.driver import Driver
from .scheduling.tasks import Scheduler, Task
from .text.tokenizer import Tokenizer

ChoiceMaker = Callable[[Prompt, ChoiceOptions], Task[Choice]]


class Runner(Protocol):
    """Each method checks a request and returns its task, not yet started."""

    @property
    def driver(self) -> Scheduler: ...

    @property
    def engine(self) -> Engine | None:
        """Absent for a hosted API, which takes text and not tokens."""

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None, owner: str) -> Task[Completion]:
        """Only requests with the same `owner` draft from each other's output."""

    def chooser(self, options: object) -> ChoiceMaker: ...

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]: ...

    def tokenize(self, text: str) -> list[int]: ...

    def close(self) -> None: ...


class LocalRunner:
    def __init__(self, backend: Backend, tokenizer: Tokenizer) -> None:
        self.engine = Engine(backend, tokenizer)
        self.driver = Driver(backend, self.engine.budget)
        self._assistants: WeakKeyDictionary[LocalRunner, Assistant] = WeakKeyDictionary()
        self._helper: LocalRunner | None = None
        self._owns_helper = False

    def draft_with(self, helper: object, *, owned: bool) -> None:
        self._helper, self._owns_helper = self._check_helper(helper), owned

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None, owner: str) -> Task[Completion]:
        _check_means(options.means)
        helper = self._helper if options.draft_model is None else None
        if options.draft_model:
            helper = self._check_helper(getattr(options.draft_model, "_runner", None))
        return generation(self.engine, prompt, options, emit, owner, self._assistants[helper] if helper else None)

    def chooser(self, options: object) -> ChoiceMaker:
        return partial(self._choice, Chooser(self.engine, options))

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
        return scoring(self.engine, prompt, continuation)

    def tokenize(self, text: str) -> list[int]:
        return self.engine.tokenizer.encode(text)

    def close(self) -> None:
        self.driver.close()
        self.engine.tokenizer.close()
        if self._helper and self._owns_helper:
            self._helper.close()

    @staticmethod
    def _choice(chooser: Chooser, prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
        _check_means(settings.means)
        return chooser.task(prompt, settings)

    def _check_helper(self, helper: object) -> "LocalRunner":
        if not isinstance(helper, LocalRunner) or helper is self:
            raise InputError("draft_model must be another local model; load it first, or name it in load()")
        helper.driver.check_open()
        if not self.engine.traits.branches or not helper.engine.traits.branches:
            raise InputError("one of these architectures cannot take a guess back; leave out draft_model")
        if helper not in self._assistants:
            vocabularies = helper.engine.tokenizer.vocabulary, self.engine.tokenizer.vocabulary
            self._assistants[helper] = Assistant(helper.driver, *vocabularies)
        return helper


def _check_means(means: str) -> None:
    if means not in ("auto", "local"):
        raise InputError(f"means={means!r} is a way to steer a remote model; leave it out for a local one")
