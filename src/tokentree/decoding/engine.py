"""What all the calls on one model share."""

from functools import cached_property
from typing import TYPE_CHECKING

from ..backends.protocol import Backend
from ..constraints.shapes import Shape
from ..drafting.odds import Odds
from ..text.prompts import too_long
from ..text.tokenizer import Tokenizer
from .driver import Driver
from .healing import Opening

if TYPE_CHECKING:
    from ..constraints.grammar import Grammars, Match


class Engine:
    def __init__(self, backend: Backend, tokenizer: Tokenizer) -> None:
        self.backend = backend
        self.tokenizer = tokenizer
        self.driver = Driver(backend)
        self.odds = Odds()

    def open(self, tokens: list[int], heal: str) -> Opening:
        if heal == "auto":
            heal = "exact" if self.backend.branches else "dynamic-once"
        opening = Opening.of(self.tokenizer, tokens, heal)
        longest = max(path.length for path in opening.forks)
        if longest >= self.backend.context:
            raise too_long(f"{longest:,}", self.backend.context)
        return opening

    def match(self, shape: Shape) -> "Match":
        return self._grammars.start(shape.name, shape.grammar(self.tokenizer.vocabulary.specials))

    @cached_property
    def _grammars(self) -> "Grammars":
        from ..constraints.grammar import Grammars

        return Grammars(self.tokenizer)
