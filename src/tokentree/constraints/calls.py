"""The grammar of tool calls, from their opening marker to the end of the reply."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from llguidance import LLMatcher

from ..chat.replies.formats import SLOT, CallStyle, Pairs
from ..chat.replies.parser import CallParser
from ..chat.replies.symbols import of_markup
from ..chat.schemas import alternatives
from ..deadline import check_deadline
from ..errors import InputError
from ..options.tools import Tool
from ..tokenizer.tokenizer import Tokenizer
from .arguments import Check, CheckedCalls, Checks
from .formats import Schema
from .protocol import Constraint
from .values import LarkGrammar, Values, is_plain_object, quoted

_SLOTS = {"{id}": "/[A-Za-z0-9_-]{1,40}/", "{index}": "/[0-9]{1,3}/"}


def tool_schemas(tools: Sequence[Tool]) -> dict[str, Any]:
    """By each tool's name, the nearest schema that a grammar can enforce."""
    return {tool.name: _schema(tool).json_schema for tool in tools}


def tool_checks(tools: Sequence[Tool], style: CallStyle) -> dict[str, Check]:
    """For each tool whose grammar in this style may let wrong arguments through, what finds them."""
    is_json = not style.pairs and style.notation.quote == '"'
    checks: dict[str, Check] = {}
    for tool in tools:
        schema = _schema(tool)
        # Strings without JSON's quotes are held to fewer formats.
        if not schema.is_exact or (not is_json and '"format"' in json.dumps(schema.json_schema)):
            checks[tool.name] = schema.problem
    return checks


def checked(
    grammar: Constraint,
    tokenizer: Tokenizer,
    styles: Sequence[CallStyle],
    schemas: Mapping[str, Any],
    checks: Mapping[str, Check],
) -> Constraint:
    """The compiled `calls_grammar`, with all that it cannot say."""
    encode = cache(partial(of_markup, tokenizer))
    betweens = [encode(style.between) for style in styles if style.between is not None]
    value_ends = [*",]})", *(encode(style.pairs.value_end)[:1] for style in styles if style.pairs)]
    parser = partial(CallParser, styles, schemas, encode)
    return CheckedCalls(
        grammar, Checks(tokenizer.vocabulary, checks, parser, betweens, [*filter(None, value_ends)])
    )


def _schema(tool: Tool) -> Schema:
    check_deadline()
    parameters = {"type": "object", **tool.parameters}
    if _lists_every_key(parameters):
        parameters.setdefault("additionalProperties", False)
    try:
        return Schema(json.dumps(parameters), None)
    except InputError as error:
        raise InputError(f"in the tool {tool.name}, {error}") from None


def _lists_every_key(parameters: dict[str, Any]) -> bool:
    properties, required = parameters.get("properties"), parameters.get("required", [])
    if parameters.keys() & {"patternProperties", "minProperties", "allOf", "anyOf", "oneOf", "$ref"}:
        return False
    return (
        isinstance(properties, dict) and isinstance(required, list) and set(map(str, required)) <= set(properties)
    )


def calls_grammar(
    styles: Sequence[CallStyle],
    schemas: Mapping[str, Any],
    encode: Callable[[str], str],
    *,
    parallel: bool = True,
    lead: bool = False,
    ordered: bool = False,
) -> str:
    """In llguidance's own form. With `lead`, it starts where an answer would, and not at the opening marker."""
    rules = LarkGrammar(encode, ordered)
    starts = []
    for style in styles:
        try:
            call = rules.either([_call(rules, style, name, schema) for name, schema in schemas.items()])
        except RecursionError:
            raise InputError("a tool's parameters nest too deeply; use $ref to flatten them") from None
        more = f"({rules.markup(style.between)} {call})*" if parallel and style.between is not None else ""
        opening = rules.markup(style.lead + style.opening if lead else style.opening)
        starts.append(f"{opening} {call} {more} {rules.markup(style.closing)}")
    return LLMatcher.grammar_from_lark("\n".join([f"start: {' | '.join(starts)}", *rules.lines, ""]))


def _call(rules: LarkGrammar, style: CallStyle, name: str, schema: Any) -> str:
    values = Values(rules, schema, style.notation)
    objects = [(kind, node) for kind, node in alternatives(schema, schema) if kind in ("object", None)]
    if style.pairs:
        arguments = rules.either([_pairs(values, style.pairs, name, node) for _, node in objects])
    else:
        arguments = rules.either([values.of_kind(kind, node) for kind, node in objects])
    if not arguments:
        raise InputError(f"no arguments fit the parameters of the tool {name}; correct them")
    slots = _SLOTS | {"{name}": quoted(name), "{arguments}": arguments}
    return rules.define(" ".join(slots.get(part) or rules.markup(part) for part in SLOT.split(style.call) if part))


def _pairs(values: Values, pairs: Pairs, name: str, node: dict[str, Any]) -> str:
    rules = values.rules
    if not is_plain_object(node):
        keyword = min(node.keys() - {"type", "properties", "required", "additionalProperties"})
        raise InputError(
            f"this model writes arguments one by one, so {keyword} at the top of the parameters of {name} "
            "cannot be enforced; list them under properties"
        )
    members, optional = values.members(node, partial(_pair, values, pairs), rules.markup(pairs.separator))
    some = members and f"{rules.markup(pairs.first)} {members}"
    return rules.either([some, rules.markup(pairs.empty) if optional else ""])


def _pair(values: Values, pairs: Pairs, key: str | None, listed: str, schema: Any) -> str:
    rules = values.rules
    if key is not None and (not key or any(middle in key for middle in pairs.middles.values())):
        raise InputError(f"this model's format for tool calls cannot write an argument named {key!r}; rename it")
    options = []
    for kind, node in alternatives(schema, values.root):
        if kind == "string" and pairs.string_end is not None:
            value = values.bare_string(node, pairs.string_end)
        elif value := values.of_kind(kind, node):
            value = f"{value} {rules.markup(pairs.value_end)}"
        if value:
            options.append(f"{rules.markup(pairs.middles[kind or 'object'])} {value}")
    either = rules.either(options)
    return either and rules.define(f"{values.key(key, listed, bare=True)} {either}")
