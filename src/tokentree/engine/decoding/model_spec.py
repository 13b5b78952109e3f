"""What a request's steps know of a model, be it local or on a server."""

from functools import cached_property

from ...backends.protocol import Traits, is_invariant
from ...constraints.formats import OutputFormat
from ...constraints.grammar import Grammars
from ...constraints.protocol import Constraint
from ...tokenizer.tokenizer import Tokenizer
from ..choice.endings import Endings


class ModelSpec:
    """Its limits, its tokenizer, and what has been worked out for that: grammars, and the ends of options."""

    def __init__(self, traits: Traits, tokenizer: Tokenizer) -> None:
        self.traits = traits
        self.context = traits.context
        self.invariant = is_invariant(traits)
        """If so, a deterministic call can share the cache and its passes with others."""
        self.tokenizer = tokenizer
        self.endings = Endings(tokenizer.vocabulary)

    def constraint(self, form: OutputFormat) -> Constraint:
        return form.constraint(self._grammars)

    def grammar(self, name: str, source: str) -> Constraint:
        """`source` is in llguidance's own form, and `name` is the option that it comes from."""
        return self._grammars.start(name, source)

    def close(self) -> None:
        self.tokenizer.close()
        vars(self).pop("_grammars", None)

    @cached_property
    def _grammars(self) -> Grammars:
        return Grammars(self.tokenizer)
