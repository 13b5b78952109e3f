"""The four ways to say what the whole output must match. Each makes its own grammar and reads its own value."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from llguidance import LLMatcher

from ..errors import ConstraintError, InputError, utf8
from ..options import Options, labels
from ..results import Field
from .fields import Contest, WrittenToken, group_fields
from .gbnf import is_gbnf, to_lark
from .grammar import Grammars, Match
from .patterns import lark_with_ascii_digits, with_ascii_digits
from .protocol import Constraint
from .quote import Spans
from .schema.checker import Checked
from .schema.compiled import CompiledSchema
from .schema.fields import json_contests, json_fields
from .schema.partial import Violation
from .schema.scanner import Scanner
from .schema.strings import named_groups
from .schema.types import describe
from .schema.validation import Validator

MAX_SOURCE = 1 << 20
"""Bytes of a regex, schema or grammar, or of all choices together."""
MAX_SOURCES = 4 << 20
"""Bytes of all the texts that quotes may come from."""


class OutputFormat(ABC):
    name: str
    """The option that asked for it."""
    read: Callable[[str], Any] = str
    """Gives the value of a finished output. Results keep it, so it must be small and possible to pickle."""
    has_fields = False
    """Whether a result has fields, whose confidence takes each token's probability among those allowed."""

    # The format in each notation that a server may take, or None where it has no such form.
    regex: str | None = None
    gbnf: str | None = None
    choices: list[str] | None = None
    json_schema: Any = None

    def __init__(self, source: str) -> None:
        if (size := len(utf8(source, self.name))) > MAX_SOURCE:
            raise InputError(f"the {self.name} has {size:,} bytes; the limit is {MAX_SOURCE:,}")
        self.source = source
        """The regex, the grammar, or JSON text: the schema or the list of choices."""

    @abstractmethod
    def constraint(self, grammars: Grammars) -> Constraint:
        """What enforces it, for the model that `grammars` belongs to."""

    def fields(
        self, text: str, steps: Sequence[WrittenToken] = (), shares: Mapping[str, float] = {}
    ) -> dict[str, Field]:
        """The named parts of a finished output. `shares` has the outcomes of its contests."""
        return group_fields(text, self._groups(text, steps), steps) if self.has_fields else {}

    def _groups(self, text: str, steps: Sequence[WrittenToken]) -> dict[str, tuple[int, int]]:
        """The span of each named part, in characters."""
        return {}

    def contests(self, text: str) -> list[Contest]:
        """The places in a finished output where one of a list of values had to come."""
        return []

    def closers(self, piece: bytes) -> list[bytes]:
        """If this token can close a value, the starts of all the tokens that would close it in the same way."""
        return []

    def verify(self, text: str, start: Constraint | None) -> None:
        """Raise unless a finished output fits. A server's grammar engine may pass over what it does not know."""
        if start and not start.completed_by(text.encode()):
            said = json.dumps(text[:80])
            raise ConstraintError(f"the server wrote {said}, which breaks the {self.name}; use means='steered'")


def output_format(options: Options) -> OutputFormat | None:
    if options.sources and options.json_schema is None:
        raise InputError("sources are what a schema's quotes come from; give a schema too")
    if options.regex is not None:
        return Regex(options.regex)
    if options.grammar is not None:
        return Grammar(options.grammar)
    if options.choices is not None:
        return Choices(options.choices)
    if options.json_schema is not None:
        return Schema(options.json_schema, options.sources)
    return None


class Regex(OutputFormat):
    name = "regex"
    regex: str

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.regex = with_ascii_digits(source)
        self.has_fields = bool(re.search(r"\(\?P?<\w", source))

    def constraint(self, grammars: Grammars) -> Constraint:
        return grammars.start(self.name, LLMatcher.grammar_from_regex(self.regex))

    def _groups(self, text: str, steps: Sequence[WrittenToken]) -> dict[str, tuple[int, int]]:
        return named_groups(self.regex, text)


class Grammar(OutputFormat):
    """Lark or GBNF."""

    name = "grammar"

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.gbnf = source if is_gbnf(source) else None
        self.has_fields = "capture" in source and not self.gbnf
        self._start: Match | None = None

    def constraint(self, grammars: Grammars) -> Constraint:
        specials = grammars.vocabulary.specials
        lark = to_lark(self.source, specials) if self.gbnf else lark_with_ascii_digits(self.source)
        self._start = grammars.start(self.name, LLMatcher.grammar_from_lark(lark))
        return self._start

    def _groups(self, text: str, steps: Sequence[WrittenToken]) -> dict[str, tuple[int, int]]:
        return self._start.captures(text, [step.token for step in steps]) if self._start else {}


class Choices(OutputFormat):
    name = "choices"
    choices: list[str]

    def __init__(self, choices: Any) -> None:
        members = labels(choices, "choices", empty=True)
        self.read = members.__getitem__
        self.choices = list(members)
        super().__init__(json.dumps(self.choices, ensure_ascii=False))

    def constraint(self, grammars: Grammars) -> Constraint:
        literals = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in self.choices)
        return grammars.start(self.name, LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {literals}\n"))

    @cached_property
    def gbnf(self) -> str:  # type: ignore[override]
        escaped = ("".join(f"\\U{ord(character):08X}" for character in choice) for choice in self.choices)
        return "root ::= " + " | ".join(f'"{choice}"' for choice in escaped)


class Schema(OutputFormat):
    """A JSON Schema, or a type that Pydantic knows.

    With `sources` of `None` it only reads finished values, and any string passes for a quote.
    """

    name = "schema"
    has_fields = True

    def __init__(self, schema: Any, sources: Sequence[str] | None = ()) -> None:
        source, checks, self.read = describe(schema)
        super().__init__(source)
        self.compiled = compiled = CompiledSchema.of(source)
        self.json_schema = compiled.loose
        self.is_exact = compiled.is_exact
        """Whether `json_schema` says everything, so that a server's grammar engine needs no help."""
        if sources is not None:
            compiled.warn()
            if compiled.has_quotes and not sources:
                raise InputError("the schema has quotes, so give sources: the texts that they come from")
            if (size := sum(len(utf8(text, "each of the sources")) for text in sources)) > MAX_SOURCES:
                raise InputError(f"the sources have {size:,} bytes; the limit is {MAX_SOURCES:,}")
        self._checks_quotes = compiled.has_quotes and sources is not None
        self._spans = Spans(sources if sources and compiled.has_quotes else ())
        self._validator = Validator(checks, None if sources is None else self._spans.find)
        self._scanned: tuple[str, Scanner] | None = None

    def constraint(self, grammars: Grammars) -> Constraint:
        scanner = Scanner(self.compiled, self._validator, self._spans)
        return Checked(grammars.start(self.name, self.compiled.grammar), scanner, grammars.vocabulary)

    def fields(
        self, text: str, steps: Sequence[WrittenToken] = (), shares: Mapping[str, float] = {}
    ) -> dict[str, Field]:
        """Without steps the text may be a server's, and an invalid one has no fields."""
        try:
            text = text if steps else _as_we_write(text)
            return json_fields(text, self._scan(text), self._spans, steps, shares)
        except (ValueError, RecursionError, Violation):
            return {}

    def contests(self, text: str) -> list[Contest]:
        try:
            return json_contests(text, self._scan(text))
        except Violation:  # The reply is not the answer, but a tool call.
            return []

    def closers(self, piece: bytes) -> list[bytes]:
        if piece[:1] in (b",", b"]", b"}"):
            return [b",", b"]", b"}"] if b'"' not in piece else []
        return [piece[: piece.index(b'"') + 1]] if b'"' in piece else []

    def problem(self, text: str) -> str:
        """What is wrong with a finished output, however it was written."""
        try:
            problem = self._validator.problem([self.compiled.root], json.loads(text))
            if not problem and self._checks_quotes:
                self._scan(_as_we_write(text))  # It knows that the quotes in a list must differ.
        except (ValueError, RecursionError, Violation) as error:
            return str(error)
        return problem

    def verify(self, text: str, start: Constraint | None) -> None:
        if problem := self.problem(text):
            raise ConstraintError(f"the server's output breaks the schema: {problem:.200} (it wrote {text!r:.200})")

    def _scan(self, text: str) -> Scanner:
        scanned = self._scanned
        if not scanned or scanned[0] != text:
            start = Scanner(self.compiled, self._validator, self._spans, finished=True)
            scanned = self._scanned = text, start.after(text.encode()).at_end()
        return scanned[1]


def _as_we_write(text: str) -> str:
    return json.dumps(json.loads(text), ensure_ascii=False).replace("\x7f", "\\u007F")
