"""One request's use of a schema: its sources, its validators, and what is read from a finished output."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property

from ...results import Field
from ..fields import Contest, WrittenToken
from ..quote import Spans, spell
from .compiled import CompiledSchema
from .fields import json_fields
from .partial import Value, Violation
from .scanner import Scanner
from .validation import Check, Validator, identity


class SchemaOutput:
    def __init__(self, schema: CompiledSchema, checks: Sequence[Check], sources: Sequence[str] | None) -> None:
        """With `sources` of `None`, any string passes for a quote."""
        self._schema = schema
        self._spans = Spans(sources or () if schema.has_quotes else ())
        spans = self._spans
        self._validator = Validator(checks, None if sources is None else lambda text: bool(spans.find(text)))
        self._has_sources = sources is not None
        self._scanned: tuple[str, Scanner] | None = None

    @cached_property
    def start(self) -> Scanner:
        return Scanner(self._schema, self._validator, self._spans)

    def problem(self, text: str) -> str:
        """What is wrong with a finished output, however it was written."""
        try:
            problem = self._validator.problem([self._schema.root], json.loads(text))
            if not problem and self._schema.has_quotes and self._has_sources:
                self._scan(_as_we_write(text))  # It knows that the quotes in a list must differ.
        except (ValueError, RecursionError, Violation) as error:
            return str(error)
        return problem

    def fields(self, text: str, steps: Sequence[WrittenToken], shares: Mapping[str, float]) -> dict[str, Field]:
        """Without steps the text may be a server's, and an invalid one has no fields."""
        try:
            text = text if steps else _as_we_write(text)
            return json_fields(text, self._scan(text), self._spans, steps, shares)
        except (ValueError, RecursionError, Violation):
            return {}

    def contests(self, text: str) -> list[Contest]:
        try:
            values = self._scan(text).values()
        except Violation:  # The reply is not the answer, but a tool call.
            return []
        data, contests = text.encode(), []
        for value, end in values:
            if len(rivals := self._rivals(value)) > 1:
                written = data[value.start : end]
                # Only the byte after it tells a number from a longer one.
                spelled = [one + data[end : end + 1] if one[-1:].isdigit() else one for one in (written, *rivals)]
                contests.append(Contest(value.pointer, value.start, end, list(dict.fromkeys(spelled))))
        return contests

    def _rivals(self, value: Value) -> list[bytes]:
        """The legal values at its place, if they are listed."""
        parent = value.parent
        asked = dict.fromkeys(map(parent.asks, parent.cases)) if parent else [(self._schema.root,)]
        lists = [case.values for nodes in asked for case in self._schema.cases.of(nodes)]
        if None in lists or value.kind in ("array", "object"):
            return []
        listed = (one for values in lists for one in (values or {}).values())
        free = (one for one in listed if not parent or (identity(one), 0) not in parent.seen)
        return list(
            dict.fromkeys(
                b'"%s"' % spell(one) if isinstance(one, str) else json.dumps(one).encode() for one in free
            )
        )

    def _scan(self, text: str) -> Scanner:
        scanned = self._scanned
        if not scanned or scanned[0] != text:
            start = Scanner(self._schema, self._validator, self._spans, limits_digits=False)
            scanned = self._scanned = text, start.after(text.encode()).at_end()
        return scanned[1]


def _as_we_write(text: str) -> str:
    return json.dumps(json.loads(text), ensure_ascii=False).replace("\x7f", "\\u007F")
