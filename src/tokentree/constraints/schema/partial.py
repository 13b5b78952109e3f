"""The values of an output that is still being written."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from .cases import Case
from .nodes import Node

CONTAINERS = "array", "object"


class Violation(Exception):
    """The output cannot become valid. The bytes from `start` on are to blame."""

    def __init__(self, start: int, reason: str) -> None:
        super().__init__(reason)
        self.start = start


@dataclass(slots=True)
class Value:
    """A value that has begun. It is never changed; a newer one takes its place."""

    kind: str
    start: int
    token_start: int
    """Where the token starts that holds its first byte."""
    cases: list[Case]
    """Those that it can still be."""
    parent: "Value"
    pointer: str
    held: int | None
    """Where the text starts that a fault in an enclosing value would take back."""
    ambiguous: bool
    # The rest is for arrays and objects.
    count: int = 0
    key: str | None = None
    member_start: int | None = None
    """Where the token starts that began the current member, with the bracket or comma before it."""
    seen: frozenset[Hashable] = frozenset()
    """The keys so far, or the items, where they must differ."""

    @staticmethod
    def top(root: Node) -> "Value":
        """Stands around the whole output as a list stands around an item, so that every value has a parent."""
        unset: Any = None
        top = Value("top", 0, 0, [Case((root.derive({"items": root}),))], unset, "", None, ambiguous=False)
        top.parent = top
        return top

    def asks(self, case: Case) -> tuple[Node, ...]:
        """What `case` asks of the current member."""
        return case.item(self.count) if self.key is None else case.member(self.key)

    @property
    def is_set(self) -> bool:
        return self.kind == "array" and all(True in case.each("uniqueItems") for case in self.cases)

    @property
    def is_list(self) -> bool:
        """As opposed to a tuple, whose places each have their own meaning."""
        places = (places for case in self.cases for places in case.each("prefixItems"))
        return self.kind == "array" and not any(self.count < len(one) for one in places)

    @property
    def is_quote(self) -> bool:
        return self.kind == "string" and any(case.is_quote for case in self.cases)

    @property
    def is_entity(self) -> bool:
        return self.is_quote and all(case.is_entity for case in self.cases if case.is_quote)

    def fault(self, reason: str, *, member: bool = False) -> Violation:
        """With `member`, the comma and the key before it share the blame."""
        start = self.parent.member_start if member else None
        return Violation(self.token_start if start is None else start, f"at {self.pointer or 'the top'}, {reason}")
