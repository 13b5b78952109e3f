"""Follows JSON as it is written, and tests each value that the grammar cannot vouch for as soon as it closes."""

import json
import math
import re
from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from ..quote import Prefix, Spans
from .cases import Case
from .compiled import CompiledSchema
from .digits import MAX_FRACTION_DIGITS, digits_left
from .nodes import NOTHING, escape
from .partial import CONTAINERS, Value, Violation
from .validation import Validator, identity

_QUOTE, _BACKSLASH = b'"\\'
_NUMBER_BYTES = frozenset(b"0123456789+-.eE")
_EXPONENT = re.compile(rb"[0-9][eE]")
_OPENINGS = {ord("{"): "object", ord("["): "array", _QUOTE: "string", ord("n"): "null"}
_OPENINGS |= {ord("t"): "boolean", ord("f"): "boolean"}


class Scanner:
    """The state after some bytes, which the grammar has already found to be the start of JSON.

    With `finished` it reads a whole output, which may be a server's. It then lists the values, and lets numbers be.
    """

    def __init__(self, schema: CompiledSchema, validator: Validator, spans: Spans, finished: bool = False) -> None:
        self._finished = finished
        self._literals = lru_cache(maxsize=16)(partial(Spans, whole=True))
        self._schema = schema
        self._validator = validator
        self._spans = spans
        self._text: tuple[bytes, Any] | None = None  # The last piece, and those before it.
        self._token_start = 0
        self._validates = True
        self._escaped = False
        self._scalar = b""  # The number or word so far.
        self.size = 0
        self.open = Value.top(schema.root)
        """The innermost unfinished value, or key."""
        self.prefixes: tuple[Prefix, ...] = ()
        """In a string that has to be a quote or one of a list, how it can go on."""
        self.closed: list[tuple[Value, int]] = []
        """With `finished`, each value and its end."""
        self.entities: dict[int, range] = {}
        """By where each starts in the output, the bytes of the sources that it has taken."""

    def after(self, piece: bytes, *, validate: bool = True) -> "Scanner":
        """Raises `Violation`. Without `validate` it tests just quotes, lists of strings and digits."""
        new = copy(self)
        new._text, new._token_start, new._validates = (piece, self._text), self.size, validate
        new.size += len(piece)
        if not (self.in_free_text and _QUOTE not in piece and _BACKSLASH not in piece and not self._escaped):
            for at, byte in enumerate(piece, self.size):
                new._read(byte, at)
        return new

    def at_end(self) -> "Scanner":
        """The state once the output has ended, which closes a number that stands alone. Raises `Violation`."""
        return self.after(b" ") if self.in_number else self

    def is_harmless(self, piece: bytes) -> bool:
        """True only if `after` would raise nothing without `validate`."""
        if self.prefixes or (self.narrows_strings and piece.count(_QUOTE) > self.in_free_text):
            return False
        digits = self._scalar + piece if self.in_number else piece
        return len(digits) < MAX_FRACTION_DIGITS and not _EXPONENT.search(digits)

    @property
    def narrows_strings(self) -> bool:
        return self._schema.has_quotes or self._schema.has_sets

    @property
    def in_free_text(self) -> bool:
        return self.open.kind in ("string", "key") and not self.prefixes

    @property
    def in_number(self) -> bool:
        return self.open.kind == "number"

    @property
    def held(self) -> int | None:
        """Where the text starts that a later fault could take back."""
        value = self.open
        if value.kind == "top" or value.held is not None:
            return value.held
        if self._needs_test(value) or self.prefixes:
            return value.token_start
        return value.member_start if self._watches_members(value) else None

    def text(self, start: int, end: int) -> bytes:
        pieces, at, link = [], self.size, self._text
        while link and at > start:
            pieces.append(link[0])
            at, link = at - len(link[0]), link[1]
        return b"".join(reversed(pieces))[start - at : end - at]

    def member_cases(self, parent: Value) -> list[Case]:
        """All that its current item or property can be."""
        asked = dict.fromkeys(map(parent.asks, parent.cases))
        return [case for nodes in asked for case in self._schema.cases.of(nodes)]

    def _read(self, byte: int, at: int) -> None:
        if self.in_number and byte not in _NUMBER_BYTES:
            self._close(self.open, at)
        value = self.open
        if value.kind == "number":
            self._read_digit(value, byte)
        elif value.kind in ("string", "key"):
            self._read_character(value, byte, at)
        elif value.kind in ("boolean", "null"):
            self._scalar += bytes([byte])
            if self._scalar in (b"true", b"false", b"null"):
                self._close(value, at + 1)
        elif byte in b"]}":
            self._close(value, at + 1)
        elif byte == ord(","):
            self.open = value = replace(value, member_start=self._token_start)
            if value.kind == "array" and self.entities:
                self._check_room(self.member_cases(value))
        elif value.kind == "object" and value.key is None and byte == _QUOTE:
            self.open = Value("key", at, self._token_start, [], value, value.pointer, self.held, ambiguous=False)
            if self._schema.has_quotes and all(map(self._quotes_its_keys, value.cases)):
                self.prefixes = (self._spans.start,)
        elif byte not in b": \t\r\n":
            self._begin(byte, at)

    def _begin(self, byte: int, at: int) -> None:
        parent, kind = self.open, _OPENINGS.get(byte, "number")
        cases = [case for case in self.member_cases(parent) if case.types & _types(kind)]
        step = parent.count if parent.key is None else escape(parent.key)
        pointer = "" if parent.kind == "top" else f"{parent.pointer}/{step}"
        ambiguous = len(cases) > 1 or (len(parent.cases) > 1 and len(set(map(parent.asks, parent.cases))) > 1)
        self.open = value = Value(kind, at, self._token_start, cases, parent, pointer, self.held, ambiguous)
        self._scalar = bytes([byte])
        if not cases and self._validates:
            raise value.fault(f"no {kind} fits")
        if kind in CONTAINERS:
            value.member_start = self._token_start
            if self.entities:
                self._check_room(cases)
        elif kind == "string":
            self.prefixes = self._candidates(value)

    def _untaken(self) -> Prefix:
        """The spans that no entity has yet."""
        return self._spans.outside(tuple(self.entities.values()))

    def _check_room(self, cases: list[Case]) -> None:
        """An item that must hold an entity cannot begin once all of the sources are taken."""

        def is_entity(case: Case) -> bool:
            return case.types == {"string"} and case.is_entity

        def needs_entity(case: Case) -> bool:
            members = (self._schema.cases.of(case.member(name)) for name in case.required)
            return is_entity(case) or (
                case.types == {"object"} and any(all(map(is_entity, one)) for one in members)
            )

        if cases and all(map(needs_entity, cases)) and not self._untaken().starts:
            raise Violation(self._token_start, "there is nothing left to quote")

    def _quotes_its_keys(self, case: Case) -> bool:
        keys = self._schema.cases.of(tuple(case.each("propertyNames")))
        return not case.names and all(key.is_quote for key in keys)

    def _candidates(self, value: Value) -> tuple[Prefix, ...]:
        """For a string that the grammar leaves freer than it is, what it may be."""
        if not value.cases or not all(case.is_quote or case.values is not None for case in value.cases):
            return ()
        quotes = value.is_quote
        taken = value.parent.seen if value.parent.kind == "array" else frozenset()
        if not quotes and not taken:
            return ()
        listed = (one for case in value.cases if not case.is_quote for one in (case.values or {}).values())
        texts = tuple(text for text in listed if isinstance(text, str) and (text, 0) not in taken)
        starts = [self._untaken() if value.is_entity else self._spans.start] * quotes
        starts += [self._literals(texts).start] if texts else []
        if not any(prefix.starts for prefix in starts):
            raise value.fault("there is nothing to quote" if quotes else "every value is taken")
        return tuple(starts)

    def _read_character(self, value: Value, byte: int, at: int) -> None:
        closes = byte == _QUOTE and not self._escaped
        self._escaped = byte == _BACKSLASH and not self._escaped
        if self.prefixes and closes:
            if not any(prefix.whole for prefix in self.prefixes):
                raise value.fault("the quote does not end with a whole word")
            if value.is_entity:
                self._take_place(value)
            self.prefixes = ()
        elif self.prefixes:
            self.prefixes = tuple(child for prefix in self.prefixes if (child := prefix.children().get(byte)))
            if not self.prefixes:
                raise value.fault("the quote is not in the sources")
        if closes and value.kind == "key":
            self._close_key(value, at + 1)
        elif closes:
            self._close(value, at + 1)

    def _take_place(self, entity: Value) -> None:
        """Of the free places, the next in reading order."""
        quote, last = self.prefixes[0], next(reversed(self.entities.values()), range(0))
        if quote.whole and quote.ends is self._spans.ends:
            start = min(quote.whole, key=lambda start: (start < last.stop, start))
            self.entities = self.entities | {entity.start: range(start, start + quote.size)}

    def _read_digit(self, value: Value, byte: int) -> None:
        self._scalar += bytes([byte])
        if self._finished or not self._scalar[-1:].isdigit():
            return
        room = digits_left(self._scalar, self._schema.extra_digits)
        if room < 0:
            raise value.fault("the number has too many digits")
        cannot_grow = not room and not self._scalar.lstrip(b"-").isdigit()
        if cannot_grow and self._needs_test(value):  # Nothing can mend it after this.
            self._survivors(value, json.loads(self._scalar))

    def _close_key(self, key: Value, end: int) -> None:
        parent = key.parent
        name = json.loads(self.text(key.start, end))
        cases = [case for case in parent.cases if self._admits(case, name, parent.count)]
        if self._validates and (not cases or name in parent.seen):
            raise key.fault(f"the property {name!r:.80} cannot come here", member=True)
        named = all(name in case.names for case in cases)  # The grammar never repeats those.
        self.open = replace(parent, key=name, cases=cases, seen=parent.seen if named else parent.seen | {name})

    def _admits(self, case: Case, name: str, count: int) -> bool:
        most = case.most("maxProperties")
        if (most is not None and count >= most) or NOTHING in case.member(name):
            return False
        return not (self._validates and self._validator.problem(case.each("propertyNames"), name))

    def _close(self, value: Value, end: int) -> None:
        parent = value.parent
        quoted = value.is_quote
        distinct = (parent.is_set and (self._validates or quoted)) or (quoted and parent.is_list)
        # Where the parent could be one of several things, a scalar may tell them apart, as a tag does.
        is_tag = len(parent.cases) > 1 and value.kind not in CONTAINERS
        tests = self._validates and (is_tag or self._needs_test(value, closing=True))
        data = json.loads(self.text(value.start, end)) if tests or distinct else None
        if self._finished:
            self.closed.append((value, end))
        cases = self._survivors(value, data) if tests else parent.cases
        if parent.kind == "array" and self._validates:
            cases = [case for case in cases if parent.count < min(case.each("maxItems"), default=math.inf)]
            if not cases:
                raise value.fault("the list is too long", member=True)
        seen = self._with_item(parent, value, data) if distinct else parent.seen
        self.open = replace(parent, cases=cases, count=parent.count + 1, key=None, member_start=None, seen=seen)

    def _survivors(self, value: Value, data: Any) -> list[Case]:
        """Test a finished value, and return the cases of its parent that accept it."""
        parent = value.parent
        asked = [parent.asks(case) for case in parent.cases]
        problems = {nodes: self._validator.problem(nodes, data) for nodes in dict.fromkeys(asked)}
        cases = [case for case, nodes in zip(parent.cases, asked, strict=True) if not problems[nodes]]
        if not cases:
            raise value.fault(problems[asked[0]], member=len(parent.cases) > 1)
        return cases

    def _with_item(self, parent: Value, value: Value, data: Any) -> frozenset[Hashable]:
        """A quote can be an item as often as the sources have it, and anything else once."""
        key = identity(data)
        times = 1 if parent.is_set else len(self._spans.find(data))
        if not times:  # It is some other string that the items may be.
            return parent.seen
        if (unused := next((time for time in range(times) if (key, time) not in parent.seen), None)) is None:
            raise value.fault(f"{data!r:.80} is in the list already", member=True)
        return parent.seen | {(key, unused)}

    def _needs_test(self, value: Value, *, closing: bool = False) -> bool:
        """Whether the value could turn out to be wrong when it closes."""
        if self._schema.is_exact:
            return False
        if len(value.cases) > 1 or (value.ambiguous and (closing or value.kind not in CONTAINERS)):
            return True
        if value.parent.key is not None and any(case.checks_members for case in value.parent.cases):
            return True
        return any(_types(value.kind) & case.checked for case in value.cases)

    def _watches_members(self, value: Value) -> bool:
        """Whether the current member could have to go, with the comma before it."""
        if value.kind == "object":
            return value.key is None and any(case.checks_members or not case.closed for case in value.cases)
        if value.kind != "array":
            return False
        is_checked = any(case.checks_members for case in value.cases)
        return is_checked or any(item.is_quote for item in self.member_cases(value))


def _types(kind: str) -> set[str]:
    return {"number", "integer"} if kind == "number" else {kind}
