"""The four ways to say what the whole output must match. Each makes its own grammar and reads its own value."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import pydantic

from ..errors import ConstraintError, InputError, utf8
from ..options import Options, labels
from ..results import Field
from .fields import Contest, WrittenToken, group_fields
from .patterns import lark_with_ascii_digits, with_ascii_digits
from .protocol import Constraint

if TYPE_CHECKING:
    from .grammar import Grammars, Match
    from .schema.validation import Check

MAX_SOURCE = 1 << 20
"""Bytes of a regex, schema or grammar, or of all choices together."""
MAX_SOURCES = 4 << 20
"""Bytes of all the texts that quotes may come from."""


class OutputFormat(ABC):
    """The properties give the format in each notation that a server may take, or None where it has no such form."""

    name: str
    """The option that asked for it."""
    read: Callable[[str], Any] = str
    """Gives the value of a finished output. Results keep it, so it must be small and possible to pickle."""
    has_fields = False
    """Whether a result has fields, whose confidence takes each token's probability among those allowed."""

    def __init__(self, source: str) -> None:
        if (size := len(utf8(source, self.name))) > MAX_SOURCE:
            raise InputError(f"the {self.name} has {size:,} bytes; the limit is {MAX_SOURCE:,}")
        self.source = source
        """The regex, the grammar, or JSON text: the schema or the list of choices."""

    @abstractmethod
    def grammar(self, specials: Mapping[str, int]) -> str:
        """In llguidance's own form."""

    def constraint(self, grammars: "Grammars") -> Constraint:
        return grammars.start(self.name, self.grammar(grammars.vocabulary.specials))

    def fields(
        self, text: str, steps: Sequence[WrittenToken] = (), shares: Mapping[str, float] = {}
    ) -> dict[str, Field]:
        """The named parts of a finished output. `shares` has the outcomes of its contests."""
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

    @property
    def regex(self) -> str | None:
        return None

    @property
    def gbnf(self) -> str | None:
        return None

    @property
    def choices(self) -> list[str] | None:
        return None

    @property
    def json_schema(self) -> Any:
        return None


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

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.has_fields = bool(re.search(r"\(\?P?<\w", source))

    def grammar(self, specials: Mapping[str, int]) -> str:
        from llguidance import LLMatcher

        return LLMatcher.grammar_from_regex(self.regex)

    def fields(
        self, text: str, steps: Sequence[WrittenToken] = (), shares: Mapping[str, float] = {}
    ) -> dict[str, Field]:
        if not self.has_fields:
            return {}
        from .schema.strings import named_groups

        return group_fields(text, named_groups(self.regex, text), steps)

    @property
    def regex(self) -> str:
        return with_ascii_digits(self.source)


class Grammar(OutputFormat):
    """Lark or GBNF."""

    name = "grammar"

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.has_fields = "capture" in source and not self.gbnf
        self._start: Match | None = None

    def grammar(self, specials: Mapping[str, int]) -> str:
        from llguidance import LLMatcher

        from .gbnf import to_lark

        lark = to_lark(self.source, specials) if self.gbnf else lark_with_ascii_digits(self.source)
        return LLMatcher.grammar_from_lark(lark)

    def constraint(self, grammars: "Grammars") -> Constraint:
        self._start = grammars.start(self.name, self.grammar(grammars.vocabulary.specials))
        return self._start

    def fields(
        self, text: str, steps: Sequence[WrittenToken] = (), shares: Mapping[str, float] = {}
    ) -> dict[str, Field]:
        if not self.has_fields or not self._start:
            return {}
        return group_fields(text, self._start.captures(text, [step.token for step in steps]), steps)

    @property
    def gbnf(self) -> str | None:
        from .gbnf import is_gbnf

        return self.source if is_gbnf(self.source) else None


class Choices(OutputFormat):
    name = "choices"

    def __init__(self, choices: Any) -> None:
        self._members = labels(choices, "choices", empty=True)
        self.read = self._members.__getitem__
        super().__init__(json.dumps(list(self._members), ensure_ascii=False))

    def grammar(self, specials: Mapping[str, int]) -> str:
        from llguidance import LLMatcher

        literals = (json.dumps(choice, ensure_ascii=False) for choice in self._members)
        return LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {' | '.join(literals)}\n")

    @property
    def choices(self) -> list[str]:
        return list(self._members)

    @property
    def gbnf(self) -> str:
        escaped = ("".join(f"\\U{ord(character):08X}" for character in choice) for choice in self._members)
        return "root ::= " + " | ".join(f'"{choice}"' for choice in escaped)


class Schema(OutputFormat):
    """A JSON Schema, or a type that Pydantic knows. With `sources` of `None` it only reads finished values."""

    name = "schema"
    has_fields = True

    def __init__(self, schema: Any, sources: Sequence[str] | None = ()) -> None:
        from .schema.compiled import CompiledSchema
        from .schema.output import SchemaOutput

        source, checks, self.read = _schema(schema)
        super().__init__(source)
        self.compiled = CompiledSchema.of(source)
        if sources is not None:
            self.compiled.warn()
            if self.compiled.has_quotes and not sources:
                raise InputError("the schema has quotes, so give sources: the texts that they come from")
            if (size := sum(len(utf8(text, "each of the sources")) for text in sources)) > MAX_SOURCES:
                raise InputError(f"the sources have {size:,} bytes; the limit is {MAX_SOURCES:,}")
        self._output = SchemaOutput(self.compiled, checks, sources)

    def grammar(self, specials: Mapping[str, int]) -> str:
        return self.compiled.grammar

    def constraint(self, grammars: "Grammars") -> Constraint:
        from .schema.checker import Checked

        return Checked(super().constraint(grammars), self._output.start, grammars.vocabulary)

    def fields(
        self, text: str, steps: Sequence[WrittenToken] = (), shares: Mapping[str, float] = {}
    ) -> dict[str, Field]:
        return self._output.fields(text, steps, shares)

    def contests(self, text: str) -> list[Contest]:
        return self._output.contests(text)

    def closers(self, piece: bytes) -> list[bytes]:
        if piece[:1] in (b",", b"]", b"}"):
            return [b",", b"]", b"}"] if b'"' not in piece else []
        return [piece[: piece.index(b'"') + 1]] if b'"' in piece else []

    def problem(self, text: str) -> str:
        """What is wrong with a finished output, if anything."""
        return self._output.problem(text)

    def verify(self, text: str, start: Constraint | None) -> None:
        if problem := self.problem(text):
            raise ConstraintError(f"the server's output breaks the schema: {problem:.200} (it wrote {text!r:.200})")

    @property
    def json_schema(self) -> Any:
        return self.compiled.loose

    @property
    def is_exact(self) -> bool:
        """Whether `json_schema` says everything, so that a server's grammar engine needs no help."""
        return self.compiled.is_exact


def _schema(schema: Any) -> tuple[str, Sequence["Check"], Callable[[str], Any]]:
    """The schema as JSON text, the validators that it names, and the reader of a value."""
    if isinstance(schema, str):
        return schema, (), json.loads
    try:
        if isinstance(schema, Mapping | bool):
            return json.dumps(schema, allow_nan=False, default=dict), (), json.loads
        return *_described(schema, repr(schema)), partial(_validate, schema)
    except RecursionError:
        raise InputError("the schema nests too deeply; use $ref to flatten it") from None
    except (TypeError, ValueError, NameError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"schema must be a JSON Schema or a type that Pydantic knows: {cause:.200}") from None


@lru_cache(maxsize=64)
def _adapter(kind: Any) -> "pydantic.TypeAdapter[Any]":
    return pydantic.TypeAdapter(kind)


@lru_cache(maxsize=64)
def _described(kind: Any, spelling: str) -> tuple[str, Sequence["Check"]]:
    """`spelling` keeps apart types that are equal, but list their members in another order."""
    from .schema.types import describe

    return describe(pydantic.TypeAdapter(kind))


def _validate(kind: Any, text: str) -> Any:
    try:
        return _adapter(kind).validate_json(text)
    except pydantic.ValidationError as error:
        raise ConstraintError(f"the output fits the JSON Schema, but a validator rejects it: {error}") from error
