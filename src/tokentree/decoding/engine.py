"""What all the calls on one model share."""

from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING

from cachetools import LRUCache

from ..backends.protocol import Traits, is_invariant
from ..constraints.formats import OutputFormat
from ..constraints.protocol import Constraint
from ..deadline import check_deadline
from ..drafting.budget import Budget
from ..drafting.copying.history import History
from ..drafting.copying.odds import Odds
from ..text.prompts import too_long
from ..text.tokenizer import Tokenizer
from .healing import Opening

if TYPE_CHECKING:
    from ..constraints.grammar import Grammars

_HISTORIES = 8  # Each holds up to about 25 MB.


class Engine:
    """The tokenizer, the compiled grammars, and what drafting has learned."""

    def __init__(self, traits: Traits, tokenizer: Tokenizer) -> None:
        self.traits = traits
        self.context = traits.context
        self.invariant = is_invariant(traits)
        """If so, a deterministic call can share the cache and its passes with others."""
        self.tokenizer = tokenizer
        self.budget = Budget()
        self.histories: LRUCache[str, History] = LRUCache(_HISTORIES)
        self.odds = Odds()
        self._lock = Lock()

    def history(self, cache_salt: str) -> History:
        """The earlier outputs of the requests that had this salt."""
        with self._lock:
            return self.histories.setdefault(cache_salt, History())

    def open(self, tokens: list[int], heal: str, cache_salt: str = "") -> Opening:
        """Where decoding starts after the prompt `tokens`."""
        check_deadline()
        if heal == "auto":
            heal = "exact" if self.traits.branches else "dynamic-once"
        opening = Opening.of(self.tokenizer, tokens, heal, cache_salt)
        longest = max(path.length for path in opening.forks)
        if longest >= self.context:
            raise too_long(f"{longest:,}", self.context)
        return opening

    def constraint(self, form: OutputFormat) -> Constraint:
        return form.constraint(self._grammars)

    def grammar(self, name: str, source: str) -> Constraint:
        """`source` is in llguidance's own form, and `name` is the option that it comes from."""
        return self._grammars.start(name, source)

    def close(self) -> None:
        self.tokenizer.close()
        self.histories.clear()
        vars(self).pop("_grammars", None)

    @cached_property
    def _grammars(self) -> "Grammars":
        from ..constraints.grammar import Grammars

        return Grammars(self.tokenizer)
