"""A schema, read once: its cases, and the grammar for them."""

import warnings
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from ...errors import InputError
from .branching import Cases
from .digits import extra_digits
from .loosening import Loosener, refusal, to_grammar
from .nodes import Node, read

_CACHED_SOURCE = 2 << 20  # A compiled schema takes some tens of times the bytes of its text.
_LEAST_SOURCE = _CACHED_SOURCE // 64
_DOUBTS_SHOWN = 5


class CompiledSchema:
    """A schema that has been read and found usable. It is shared, so nothing in it may be changed."""

    def __init__(self, text: str) -> None:
        self.root, self._doubts = read(text)
        self.cases = Cases()
        loosener = Loosener(self.cases)
        try:
            self.loose = loosener.loosen(self.root)
            """The nearest schema that llguidance enforces."""
        except RecursionError:
            raise InputError("the schema's references lead too deep; flatten it") from None
        self.cases.finish()
        if problem := refusal(self.loose):
            raise InputError(f"the schema cannot be enforced: {problem:.300}")
        self.has_quotes = any(case.is_quote for case in loosener.reached)
        self.has_sets = any(True in case.each("uniqueItems") for case in loosener.reached)
        numbers = (one for case in loosener.reached for one in case.numbers)
        self.extra_digits = max(map(extra_digits, numbers), default=0)
        """How many more digits than usual it takes to write some number that the schema names."""
        self.is_exact = not any(case.checked or case.checks_members for case in loosener.reached)
        """Whether every output of the grammar is valid."""
        self.grammar = to_grammar(self.loose)
        """In llguidance's own form."""
        self.size = max(len(text), len(self.grammar), self.cases.size)
        """What it counts for in the cache. A short text with many alternatives can stand for a long one."""

    @staticmethod
    @cached(LRUCache(_CACHED_SOURCE, lambda schema: max(schema.size, _LEAST_SOURCE)), lock=Lock())
    def of(text: str) -> "CompiledSchema":
        return CompiledSchema(text)

    def in_order(self, value: Any, nodes: tuple[Node, ...] | None = None) -> Any:
        """`value`, with each object's properties in the order in which the grammar has them."""
        cases = self.cases.of((self.root,) if nodes is None else nodes)
        if isinstance(value, list) and (case := next((one for one in cases if "array" in one.types), None)):
            return [self.in_order(item, case.item(index)) for index, item in enumerate(value)]
        if isinstance(value, dict) and (objects := [one for one in cases if "object" in one.types]):
            case = max(objects, key=lambda one: len(value.keys() & one.names.keys()))
            names = [name for name in case.names | value if name in value]
            return {name: self.in_order(value[name], case.member(name)) for name in names}
        return value

    def warn(self) -> None:
        """Give one warning for all the words in the schema that have no effect."""
        if doubts := self._doubts:
            more = f" (and {len(doubts) - _DOUBTS_SHOWN:,} more)" if len(doubts) > _DOUBTS_SHOWN else ""
            warnings.warn(
                f"the schema's unknown keyword {', and '.join(doubts[:_DOUBTS_SHOWN])}{more}", stacklevel=3
            )
