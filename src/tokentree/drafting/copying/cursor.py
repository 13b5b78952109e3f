"""The alignment of an output with the texts that it may be copying, after some of its tokens."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from ..protocol import Guess
from .corpus import TAIL, Corpus
from .odds import Feature

Place = tuple[Corpus, int]


@dataclass(slots=True, eq=False)
class Cursor:
    """The alignment after some output. The fields from `places` on are worked out when first needed."""

    tail: bytes
    piece: bytes
    matches: dict[Place, int]
    """Places that the output has been following, and for how many bytes."""
    anchor: Place | None
    lost: int
    """Tokens since the output left the anchor."""
    trust: float
    """A running average of how often the anchor was right."""
    strayed: int = 0
    """Bytes since the output left the anchor."""
    luck: float = 0.4
    """A running average of how often the likeliest guess was right."""
    places: list[tuple[Place, int, int]] = field(default_factory=list)
    """Each candidate's place, run and token."""
    features: list[list[Feature]] = field(default_factory=list)
    sites: tuple[Hashable, ...] = ()
    chances: list[float] = field(default_factory=list)
    guesses: list[Guess] | None = None
    after: dict[int, "Cursor"] = field(default_factory=dict)

    @property
    def in_long_copy(self) -> bool:
        return self.anchor is not None and not self.lost and self.matches[self.anchor] >= TAIL

    def propose(self, place: Place, run: int, token: int, features: list[Feature]) -> None:
        self.places.append((place, run, token))
        self.features.append(features)
