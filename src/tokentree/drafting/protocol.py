"""What a source of guesses implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from ..backends.protocol import Logits, Path
from ..results import Source

Guess = tuple[float, int, Source]
"""The chance that a token comes next, the token, and the source that a stream reports for it."""
NO_GUESS: Guess = 0.0, -1, "lookup"


class Stakes(NamedTuple):
    """What one more guess at a node of the draft is worth, in output tokens."""

    reach: float
    """The chance that the output gets to this node."""
    best: float
    """The chance of the best guess that there is already."""
    price: float
    """What checking one more guess costs."""
    tokens_per_second: float
    """What a second of drafting costs."""
    pick: Callable[[Logits], int]
    """The token that the request would choose here from some logits, with its own masks and noise."""


class DraftPass(NamedTuple):
    """What steps yield to get a draft model's logits. They are sent one row, or none if it cannot be had now."""

    session: Callable[[Path], Logits]
    path: Path


Asking = Generator[DraftPass, Sequence[Any], Sequence[Guess]]


class Drafter(ABC):
    """Guesses the coming tokens. Wrong guesses cost time, and never change the text.

    A draft is a tree, so a drafter keeps its place in a state that it never changes: `advance` returns a
    new one. By default the state is the `Path` of all tokens so far, and only `guesses` is needed.
    """

    def start(self, prompt: Path) -> Any:
        """The state before the first output token."""
        return prompt

    def advance(self, state: Any, token: int, piece: bytes) -> Any:
        """The state if `token` comes next, which adds the bytes `piece` to the output."""
        return Path(state, token)

    @abstractmethod
    def guesses(self, state: Any) -> Sequence[Guess]:
        """Tokens that may come next. Their chances sum to at most 1."""

    def slow_guesses(self, state: Any, stakes: Stakes) -> Sequence[Guess]:
        """More guesses that take time to make, where the stakes should repay it."""
        return ()

    def ask(self, state: Any, stakes: Stakes) -> Asking:
        """`slow_guesses` as steps, for a drafter that needs passes of a draft model."""
        yield from ()
        return self.slow_guesses(state, stakes)

    def learn(self, state: Any, token: int) -> None:  # noqa: B027
        """Hear that the model really wrote `token` after `state`."""


def likeliest(drafter: Drafter, state: Any) -> Guess:
    return max(drafter.guesses(state), default=NO_GUESS)
