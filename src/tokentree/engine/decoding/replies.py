"""From `think`, `tools` and the constraints to the prompt's last markers and the reply's rules."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial

from ...chat.messages import Encoded, Turn
from ...chat.replies import symbols as sym
from ...chat.replies.parser import CallParser
from ...chat.replies.reasoning import reply_format_of
from ...chat.replies.styles import tool_format_of
from ...constraints.bans import BannedTokens, named_in
from ...constraints.calls import calls_grammar, checked, tool_checks, tool_schemas
from ...constraints.custom_tools import CustomInputs
from ...constraints.formats import Grammar, Regex, Schema
from ...constraints.protocol import Constraint
from ...constraints.schema.showing import shown_schema
from ...errors import InputError
from ...options import Options
from ...options.tools import allows_several, read_choice
from ...tokenizer.tokenizer import Tokenizer
from .model_spec import ModelSpec
from .reply_spec import ReplySpec

_MARKERS = 16  # Tokens left for closing the reasoning and opening the answer.


def is_constrained(options: Options) -> bool:
    formats = options.regex, options.json_schema, options.grammar, options.choices
    return bool(options.constraints) or any(one is not None for one in formats)


def turn_of(options: Options) -> Turn:
    """With `think` unset, whatever constrains the reply closes the reasoning first."""
    tools, required = read_choice(options.tool_choice, options.tools)
    think = None
    if options.thinks or options.think is False or required or is_constrained(options):
        think = options.thinks
    listed = options.tools if tools else ()
    shown = options.json_schema is not None and options.show_schema
    schema = shown_schema(Schema(options.json_schema, None).source) if shown else ""
    return Turn(think, think is False and not tools, listed, options.add_generation_prompt, schema)


def shown_specials(options: Options, tokenizer: Tokenizer) -> dict[int, bytes]:
    """The special tokens whose names go into the text."""
    if options.skip_special_tokens:
        return named_in([*options.stop, *options.banned], tokenizer)
    return {token: name.encode() for name, token in reversed(list(tokenizer.vocabulary.specials.items()))}


def check_reply_follows(tokenizer: Tokenizer, options: Options, encoded: Encoded) -> None:
    if encoded.section is not None:
        return
    if options.tools or options.thinks or (options.think is False and reply_format_of(tokenizer).close):
        name = "tools" if options.tools else "think"
        raise InputError(f"{name} needs chat messages that the model is to reply to; give some, or leave it out")


def reply_spec(
    spec: ModelSpec,
    tokenizer: Tokenizer,
    options: Options,
    encoded: Encoded,
    answer: Sequence[Constraint],
    names: Mapping[int, bytes],
) -> ReplySpec | None:
    """`None` where all of the output is the text: it has no sections, or they keep their tags."""
    if encoded.section is None or not (options.tools or _has_sections(tokenizer, options, encoded, names)):
        return None
    constrained = is_constrained(options)
    if singles := frozenset(tokens[0] for tokens in options.banned_tokens if len(tokens) == 1):
        answer = [BannedTokens(singles), *answer]
    tools, required = read_choice(options.tool_choice, options.tools)
    budget = _budget(spec, options, encoded)
    common = tokenizer, encoded.tokens, encoded.section, budget, answer, constrained, names
    reply = partial(ReplySpec, *common, encoded.begun, options.heal != "off")
    if not options.tools:
        return reply()
    styles, schemas = tool_format_of(tokenizer).styles, tool_schemas(tools or options.tools)
    if not tools:
        return reply(styles, schemas)
    parallel = options.parallel_tool_calls and allows_several(options.tool_choice)
    encode = partial(sym.of_markup, tokenizer)
    grammar = partial(calls_grammar, styles, schemas, encode, parallel=parallel, lead=required or constrained)
    checks = tool_checks(tools, styles[0])
    calls = checked(spec.grammar("tools", grammar()), tokenizer, styles, schemas, checks)
    if grammars := {one.name: _input_grammar(spec, one.name, *one.grammar) for one in tools if one.grammar}:
        calls = CustomInputs(
            calls, grammars, partial(CallParser, styles, schemas, cache(encode)), tokenizer.vocabulary
        )
    drafts = options.lookup and spec.traits.branches and (required or not constrained)
    ordered = spec.grammar("tools", grammar(ordered=True)) if drafts else None
    return reply(styles, schemas, calls, required, checks, ordered)


def _input_grammar(spec: ModelSpec, tool: str, syntax: str, definition: str) -> Constraint:
    try:
        return spec.constraint((Regex if syntax == "regex" else Grammar)(definition))
    except InputError as error:
        raise InputError(f"in the tool {tool}, {error}") from None


def _has_sections(tokenizer: Tokenizer, options: Options, encoded: Encoded, names: Mapping[int, bytes]) -> bool:
    layout = reply_format_of(tokenizer)
    if not (layout.close or layout.answer_open):
        return False
    if encoded.section == "answer" and (is_constrained(options) or not layout.answer_closes):
        return False
    # Tags that are special tokens would not show, so that the sections would run together.
    hidden = not names and sym.SPECIAL.search(sym.of_markup(tokenizer, layout.close + layout.answer_open))
    return options.think is not None or bool(hidden)


def _budget(spec: ModelSpec, options: Options, encoded: Encoded) -> float:
    """Unless `max_tokens` was asked for, and so counts the reasoning too, room is left for an answer that long."""
    if turn_of(options).think is False:
        return 0
    budget = math.inf if options.think in (None, "auto") or options.think is True else options.think
    if "max_tokens" in options.model_fields_set:
        return budget
    room = spec.context - len(encoded.tokens) - _MARKERS
    room -= len(spec.tokenizer.continuation(encoded.begun.encode()))
    return max(min(budget, room - min(options.max_tokens, room // 2)), 1)


def answer_ends(tokenizer: Tokenizer, options: Options, encoded: Encoded) -> frozenset[int]:
    """The special tokens with which a model closes its answer, and so may end a constrained one."""
    if encoded.section is None or options.tools or not is_constrained(options):
        return frozenset()
    layout, encode = reply_format_of(tokenizer), partial(sym.of_markup, tokenizer)
    firsts = {encode(close.strip())[0] for close in layout.answer_closes}
    needed = encode(layout.close + layout.answer_open) if options.thinks else ""
    return frozenset(ord(first) - 256 for first in firsts if sym.SPECIAL.match(first) and first not in needed)
