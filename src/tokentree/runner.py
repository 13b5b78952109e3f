"""What `Model` asks of a local or a remote model, and the local answer."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol
from weakref import WeakKeyDictionary

from .backends.protocol import Backend
from .choice.chooser import ChoiceMaker, Chooser
from .choice.scoring import scoring
from .decoding.engine import Engine
from .decoding.generation import generation
from .decoding.plan import Plan
from .drafting.draft_model import DraftModel
from .errors import InputError
from .options import ChoiceOptions, Options, Prompt
from .results import Choice, Completion, Emit, Score
from .scheduling.driver import Driver
from .scheduling.local import LocalDriver
from .scheduling.on_demand import OnDemand
from .scheduling.tasks import Task
from .text.tokenizer import Tokenizer


class Runner(Protocol):
    """Each method checks a request and returns its task, not yet started."""

    @property
    def driver(self) -> Driver: ...

    @property
    def engine(self) -> Engine | None:
        """Absent for a hosted API, which takes text and not tokens."""

    @property
    def name(self) -> str: ...

    @property
    def predicts(self) -> bool:
        """Whether it takes a prediction."""

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]: ...

    def chooser(self, options: object) -> ChoiceMaker: ...

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]: ...

    def tokenize(self, text: str) -> list[int]: ...

    def close(self) -> None: ...


class LocalRunner:
    """Implements `Runner` on a back end in this process."""

    def __init__(self, backend: Backend, tokenizer: Tokenizer, name: str = "model") -> None:
        self.name = name
        self.predicts = backend.branches
        self.engine = Engine(backend, tokenizer)
        self.driver = LocalDriver(backend, self.engine.budget)
        self._draft_models: WeakKeyDictionary[LocalRunner, DraftModel] = WeakKeyDictionary()
        self._default_draft: LocalRunner | None = None
        self._owns_draft = False

    def draft_with(self, draft: object, *, owned: bool) -> None:
        """Set the draft model of calls that name none. One that is `owned` is closed with this model."""
        self._default_draft = self._checked_draft(draft)
        self._owns_draft = owned

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        _check_means(options.means)
        draft = self._default_draft if options.draft_model is None else None
        if options.draft_model:
            draft = self._checked_draft(getattr(options.draft_model, "_runner", None))
        plan = Plan.of(self.engine, prompt, options)
        return generation(self.engine, plan, emit, self._draft_models[draft] if draft else None)

    def chooser(self, options: object) -> ChoiceMaker:
        return partial(_choice, Chooser(self.engine, options))

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
        return scoring(self.engine, prompt, continuation)

    def tokenize(self, text: str) -> list[int]:
        return self.engine.tokenizer.encode(text)

    def close(self) -> None:
        self.driver.close()
        self.engine.close()
        if self._default_draft and self._owns_draft:
            self._default_draft.close()

    def _checked_draft(self, draft: object) -> "LocalRunner":
        if not isinstance(draft, LocalRunner) or draft is self:
            raise InputError("draft_model must be another local model; load it first, or name it in load()")
        draft.driver.check_open()
        if not self.engine.traits.branches or not draft.engine.traits.branches:
            raise InputError("one of these architectures cannot take a guess back; leave out draft_model")
        if draft not in self._draft_models:
            own, target = draft.engine.tokenizer.vocabulary, self.engine.tokenizer.vocabulary
            self._draft_models[draft] = DraftModel(
                partial(OnDemand, draft.driver), draft.engine.context, own, target
            )
        return draft


def _choice(chooser: Chooser, prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
    _check_means(settings.means)
    return chooser.task(prompt, settings)


def _check_means(means: str) -> None:
    if means not in ("auto", "local"):
        raise InputError(f"means={means!r} is a way to steer a remote model; leave it out for a local one")
