"""A request in progress."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from ...backends.protocol import Path
from ...backends.rows import Row
from ...deadline import current_deadline
from ...drafting.protocol import DraftPass
from ...errors import Error
from ...results import Stats
from .journal import Journal
from .steps import Steps, T

HEADROOM = 256
"""Tokens that a hypothesis is expected to add soon. Most stop far short of `max_tokens`."""


@dataclass
class Progress:
    """What the steps tell the engine. It is apart from the task, so that no cycle keeps an abandoned one alive."""

    stats: Stats
    batch_size: int = 1
    """How many hypotheses are being decoded."""
    worth_keeping: list[Path] = field(default_factory=list)
    """Paths that a later request may start with."""


class Task(Generic[T]):
    """One request: the steps that compute it, what they wait for, and at last its result or error."""

    def __init__(self, prompt: list[int], growth: int, *, deterministic: bool = False) -> None:
        self.steps: Steps[T]
        self.prompt = prompt
        self.growth = growth
        """The most tokens that it adds to the prompt."""
        self.deterministic = deterministic
        self.deadline = current_deadline()
        self.stats = Stats(prompt_tokens=len(prompt))
        self.progress = Progress(self.stats)
        self.on_prefill: Callable[[int, int], None] | None = None
        self.needs: Sequence[Path] = ()
        """The paths whose logits the steps wait for."""
        self.rows: list[Row] = []
        """The logits of the first of those, where they take several passes."""
        self.prefilled = 0
        """Prompt tokens that were read in passes without logits."""
        self.passes = 0
        """How many have given it logits."""
        self.own_tokens: int | None = None
        """The tokens of its prompt that it does not share with the oldest task, once they are counted."""
        self.suspect = False
        """Whether a pass that it shared has failed. It then runs alone, on the first cache, until it has logits."""
        self.cached = False
        """Whether it has had logits since the cache last changed hands."""
        self.journal: Journal | None = None
        """A deterministic task's way to the back end."""
        self.done = False
        self._result: T
        self._error: BaseException | None = None

    @property
    def decoding(self) -> bool:
        """Whether the whole prompt has been read."""
        return self.passes > 0

    @property
    def length(self) -> int:
        """About how many tokens it has so far, with its prompt."""
        return self.needs[0].length if self.needs else len(self.prompt)

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result

    def succeed(self, result: T) -> None:
        self._result = result
        self.done = True

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self._error = error
            self.done = True

    def cancel(self) -> None:
        self.fail(Error("the call was cancelled before it finished, so it has no result"))

    def expire(self) -> None:
        """Fail if the deadline has passed or was cancelled."""
        if self.deadline and not self.done and (error := self.deadline.error()):
            self.fail(error)

    def resume(self, logits: Sequence[Row] | None) -> None:
        """Run the steps up to their next need. An error in them or in a callback fails only this task."""
        try:
            need = next(self.steps) if logits is None else self.steps.send(logits)
            while isinstance(need, DraftPass):
                need = self.steps.send(_draft_rows(need))
            self.needs = need
        except StopIteration as stop:
            self.succeed(stop.value)
        except Exception as error:
            self.fail(error)
        except BaseException:
            self.fail(Error("the call was interrupted; make it again"))
            raise


def _draft_rows(need: DraftPass) -> list[Row]:
    try:
        return [need.session(need.path)]
    except Error:  # A draft model that is busy, closed or failing only leaves the output without its guess.
        return []
