"""The four ways to say what the output must match, each as a grammar and a reader of the value."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import pydantic

from ..errors import ConstraintError, InputError
from ..options import Options, labels, utf8

MAX_SOURCE = 1 << 20
"""Bytes of a regex, schema or grammar, or of all choices together."""


@dataclass(frozen=True)
class Shape:
    name: str
    source: str
    """The regex, the grammar, or JSON text: the schema or the list of choices."""
    read: Callable[[str], Any]

    @classmethod
    def of(cls, options: Options) -> "Shape | None":
        if options.regex is not None:
            shape = cls("regex", options.regex, str)
        elif options.grammar is not None:
            shape = cls("grammar", options.grammar, str)
        elif options.choices is not None:
            values = labels(options.choices, "choices", empty=True)
            shape = cls("choices", json.dumps(list(values), ensure_ascii=False), values.__getitem__)
        elif options.json_schema is not None:
            shape = cls("schema", *_schema(options.json_schema))
        else:
            return None
        if (size := len(utf8(shape.source, shape.name))) > MAX_SOURCE:
            raise InputError(f"the {shape.name} has {size:,} bytes; the limit is {MAX_SOURCE:,}")
        return shape

    def grammar(self, specials: Mapping[str, int]) -> str:
        """In llguidance's own form."""
        from llguidance import LLMatcher

        from .gbnf import is_gbnf, to_lark
        from .schema import schema_grammar

        if self.name == "schema":
            return schema_grammar(self.source)
        if self.name == "regex":
            return LLMatcher.grammar_from_regex(self.source)
        if self.name == "choices":
            literals = (json.dumps(choice, ensure_ascii=False) for choice in json.loads(self.source))
            return LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {' | '.join(literals)}\n")
        return LLMatcher.grammar_from_lark(to_lark(self.source, specials) if is_gbnf(self.source) else self.source)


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
