"""What all the calls on one model share."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from ..backends.protocol import Traits
from ..constraints.formats import Shape
from ..drafting.budget import Budget
from ..drafting.copying.history import History
from ..drafting.copying.odds import Odds
from ..text.prompts import too_long
from ..text.tokenizer import Tokenizer
from .healing import Opening

if TYPE_CHECKING:
    from ..constraints.grammar import Grammars, Match


class Engine:
    def __init__(self, traits: Traits, tokenizer: Tokenizer) -> None:
        self.traits = traits
        self.context = traits.context
        self.tokenizer = tokenizer
        self.budget = Budget()
        self.histories: dict[str, History] = defaultdict(History)
        self.odds = Odds()

    def open(self, tokens: list[int], heal: str) -> Opening:
        if heal == "auto":
            heal = "exact" if self.traits.branches else "dynamic-once"
        opening = Opening.of(self.tokenizer, tokens, heal)
        longest = max(path.length for path in opening.forks)
        if longest >= self.context:
            raise too_long(f"{longest:,}", self.context)
        return opening

    def match(self, shape: Shape) -> "Match":
        return self._grammars.start(shape.name, shape.grammar(self.tokenizer.vocabulary.specials))

    @cached_property
    def _grammars(self) -> "Grammars":
        from ..constraints.grammar import Grammars

        return Grammars(self.tokenizer)
