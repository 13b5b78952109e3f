"""What the decoder asks of a back end, and what a back end asks of a model runtime."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from .rows import Logits as Logits
from .rows import Row, Rows

_Cache = TypeVar("_Cache", "Backend", "Runtime")

REPEATABLE: ContextVar[bool] = ContextVar("repeatable", default=False)
"""Set while a back end works for a deterministic call, when its arithmetic must not follow the clock."""


class Path:
    """A token sequence as a linked list, so that extending or forking it takes constant time."""

    __slots__ = ("focus", "length", "memo", "parent", "token")

    def __init__(self, parent: "Path | None" = None, token: int = -1) -> None:
        self.parent = parent or self  # The empty path is its own parent.
        self.token = token
        self.length: int = parent.length + 1 if parent else 0
        self.memo: Any = None  # The back end's note of where it last saw this path.
        self.focus: Callable[[], Sequence[NDArray[np.intp]]] | None = None
        """For a source of partial rows: the sets of next tokens that matter here."""

    @staticmethod
    def empty(cache_salt: str = "") -> "Path":
        """An empty path whose `token` stands for the salt. Paths share cached work only if that is the same."""
        if not cache_salt:
            return Path()
        digest = blake2b(cache_salt.encode(errors="surrogatepass"), digest_size=16).digest()
        return Path(token=-2 - int.from_bytes(digest))

    def extend(self, tokens: Iterable[int]) -> "Path":
        path = self
        for token in tokens:
            path = Path(path, token)
        return path

    def ancestor(self, length: int) -> "Path":
        path = self
        while path.length > length:
            path = path.parent
        return path

    def tokens(self, start: int = 0) -> list[int]:
        path, tokens = self, []
        while path.length > start:
            tokens.append(path.token)
            path = path.parent
        return tokens[::-1]


@dataclass(slots=True)
class Evaluation:
    """One row of logits for each path asked for, and the work that it took."""

    logits: list[Row]
    tokens: int = 0
    passes: int = 0
    timing: tuple[int, float] | None = None
    """A number of tokens, each with logits, and the seconds that a pass of them really costs."""


class Traits(Protocol):
    """What decoding needs to know of where their logits come from."""

    context: int
    """The length of the longest path."""
    max_batch_size: int
    """How many hypotheses are worth decoding at once."""
    branches: bool
    """Whether it can go back to an earlier token. If not, that re-evaluates the whole path."""
    trees: bool
    """Whether several branches share a pass."""
    partial: bool
    """Whether a row holds only some log-probabilities. The rest are minus infinity, and their sum comes last."""


class Backend(Traits, Protocol):
    """Scores trees of tokens, computing no shared or cached prefix twice."""

    batch: int
    """How many new tokens make a full pass."""

    def evaluate(self, paths: Sequence[Path], warm: Sequence[Path] = (), hold: Sequence[Path] = ()) -> Evaluation:
        """Return the logits after each of `paths`, and compute `warm` without logits.

        Earlier work is freed unless it was kept or leads to one of `paths`, `warm` or `hold`.
        """

    def cached(self, path: Path) -> int:
        """How many leading tokens of `path` are already computed."""

    def keep(self, path: Path) -> None:
        """Remember `path` for later calls, for as long as there is room."""

    def clear(self) -> None: ...

    def close(self) -> None: ...


@dataclass(slots=True, eq=False)
class Slot:
    """A token to compute. It attends to the earlier positions of its sequences, which all agree."""

    token: int
    position: int
    sequences: list[int]
    wanted: bool


class Runtime(Protocol):
    """A model whose cache holds numbered sequences that share the cells of their common prefixes.

    Under `Checkpoints` a pass has one sequence, `fork` takes all of one, and `cut` empties it.
    """

    context: int
    batch: int
    sequences: int
    """How many sequences can exist."""
    rows: int
    """The most rows of logits in one pass."""
    capacity: int
    """The most cells that the cache can hold."""
    room: int
    """Idle sequences are evicted when the cache has more cells than this."""

    def forward(self, slots: Sequence[Slot]) -> Rows:
        """Append the slots to their sequences. Returns a new row for each wanted slot."""

    def fork(self, source: int, target: int, length: int) -> None:
        """Make the empty sequence `target` share the first `length` tokens of `source`."""

    def cut(self, sequence: int, length: int) -> None: ...

    def clear(self) -> None: ...

    def close(self) -> None: ...


def spare_of(first: _Cache, context: int) -> _Cache | None:
    """A second one on the same weights, for at least `context` tokens. The method `spare` is optional."""
    return first.spare(context) if hasattr(first, "spare") else None


def is_invariant(source: "Traits | Runtime") -> bool:
    """Whether a token's logits have the same bits in any pass. The attribute `invariant` is optional."""
    return bool(getattr(source, "invariant", False))


def logit_rows(width: int) -> int:
    """How many rows of logits a pass may return: what fits in 32 MB, between 32 and 256."""
    return max(32, min(256, (32 << 20) // (4 * width)))
