"""The four ways to say what the whole output must match. Each makes its own grammar and reads its own value."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pydantic

from ..errors import ConstraintError, InputError
from ..options import Options, labels, utf8
from ..results import Field
from .protocol import Constraint

if TYPE_CHECKING:
    from .grammar import Grammars

MAX_SOURCE = 1 << 20
"""Bytes of a regex, schema or grammar, or of all choices together."""


class Step(NamedTuple):
    """An output token: its span in the output's bytes, and its log-probability among the allowed tokens."""

    start: int
    end: int
    logprob: float


class OutputFormat(ABC):
    """The properties give the format in each notation that a server may take, or None where it has no such form."""

    name: str
    """The option that asked for it."""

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

    def read(self, text: str) -> Any:
        """The value of a finished output."""
        return text

    def fields(self, text: str, steps: Sequence[Step]) -> dict[str, Field]:
        """The named parts of a finished output."""
        return {}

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
    if options.regex is not None:
        return Regex(options.regex)
    if options.grammar is not None:
        return Grammar(options.grammar)
    if options.choices is not None:
        return Choices(options.choices)
    if options.json_schema is not None:
        return Schema(options.json_schema)
    return None


class Regex(OutputFormat):
    name = "regex"

    def grammar(self, specials: Mapping[str, int]) -> str:
        from llguidance import LLMatcher

        return LLMatcher.grammar_from_regex(self.source)

    @property
    def regex(self) -> str:
        return self.source


class Grammar(OutputFormat):
    """Lark or GBNF."""

    name = "grammar"

    def grammar(self, specials: Mapping[str, int]) -> str:
        from llguidance import LLMatcher

        from .gbnf import to_lark

        return LLMatcher.grammar_from_lark(to_lark(self.source, specials) if self.gbnf else self.source)

    @property
    def gbnf(self) -> str | None:
        from .gbnf import is_gbnf

        return self.source if is_gbnf(self.source) else None


class Choices(OutputFormat):
    name = "choices"

    def __init__(self, choices: Any) -> None:
        self._members = labels(choices, "choices", empty=True)
        super().__init__(json.dumps(list(self._members), ensure_ascii=False))

    def grammar(self, specials: Mapping[str, int]) -> str:
        from llguidance import LLMatcher

        literals = (json.dumps(choice, ensure_ascii=False) for choice in self._members)
        return LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {' | '.join(literals)}\n")

    def read(self, text: str) -> Any:
        return self._members[text]

    @property
    def choices(self) -> list[str]:
        return list(self._members)

    @property
    def gbnf(self) -> str:
        escaped = ("".join(f"\\U{ord(character):08X}" for character in choice) for choice in self._members)
        return "root ::= " + " | ".join(f'"{choice}"' for choice in escaped)


class Schema(OutputFormat):
    """A JSON Schema, or a type that Pydantic knows."""

    name = "schema"

    def __init__(self, schema: Any) -> None:
        source, self._parse = _schema(schema)
        super().__init__(source)

    def grammar(self, specials: Mapping[str, int]) -> str:
        from .schema import schema_grammar

        return schema_grammar(self.source)

    def read(self, text: str) -> Any:
        return self._parse(text)

    def verify(self, text: str, start: Constraint | None) -> None:
        from .schema import check_value

        check_value(self.source, text)

    @property
    def json_schema(self) -> Any:
        from .schema import closed

        return closed(self.source)


def _schema(schema: Any) -> tuple[str, Callable[[str], Any]]:
    if isinstance(schema, str):
        return schema, json.loads
    try:
        if isinstance(schema, Mapping | bool):
            return json.dumps(schema, allow_nan=False, default=dict), json.loads
        return json.dumps(_adapter(schema).json_schema()), partial(_validate, schema)
    except RecursionError:
        raise InputError("the schema nests too deeply; use $ref to flatten it") from None
    except (TypeError, ValueError, NameError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"schema must be a JSON Schema or a type that Pydantic knows: {cause:.200}") from None


@lru_cache(maxsize=64)
def _adapter(kind: Any) -> "pydantic.TypeAdapter[Any]":
    return pydantic.TypeAdapter(kind)


def _validate(kind: Any, text: str) -> Any:
    try:
        return _adapter(kind).validate_json(text)
    except pydantic.ValidationError as error:
        raise ConstraintError(f"the output fits the JSON Schema, but a validator rejects it: {error}") from error
