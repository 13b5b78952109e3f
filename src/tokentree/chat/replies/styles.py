"""Recognises how a model calls tools: renders probe calls, cuts them at the probe's words, and parses one back."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from ...tokenizer.tokenizer import Tokenizer
from . import reasoning as layouts
from .formats import MENTIONED_CALLS, OTHER_STYLES, PLAIN, SLOT, CallStyle, Notation, Pairs, ReplyFormat, ToolFormat
from .parser import CallParser
from .probe import (
    ANSWER,
    DESCRIPTION,
    IDS,
    NAMES,
    REASONING,
    TOOLS,
    TemplateProbe,
    after_shared,
    call,
    shared_start,
)
from .symbols import of_text

_VARIABLES = "tools", "xml_tools"
_NESTED = {"probe_b": [True, None, "ProbeText"]}
_NOTATION = re.compile(r"""\{(["']?)probe_b\1(: ?)\[(true|True)(, ?)(null|None)\4(.+?)ProbeText""")
_OBJECT = re.compile(r'\{"probe_a": ?"ProbeText"\}')
_INDEX = re.compile(r'(?<=[":])[012](?=["<])')
_LAST_SLOT = r"\{(?:name|id|index)\}(?!.*\{(?:name|id|index)\})"
_SAMPLES: dict[str, tuple[Any, str]] = {
    "number": (73, "73"),
    "boolean": (True, "[Tt]rue"),
    "null": (None, "null|None"),
    "array": ([73], r"\[73\]"),
    "object": ({}, r"\{\}"),
}

Writer = Callable[..., str]
"""Takes each call's arguments, and gives the calls as the template writes them, with slots for names and ids."""


def tool_format_of(tokenizer: Tokenizer) -> ToolFormat:
    return recognise(TemplateProbe.of(tokenizer))


@lru_cache(maxsize=16)
def recognise(probe: TemplateProbe) -> ToolFormat:
    layout = layouts.recognise(probe)
    variable = next((name for name in _VARIABLES if DESCRIPTION in probe.whole([], {name: TOOLS})), "")
    for as_text in False, True:
        with suppress(ValueError, LookupError):
            style = _derive(layout, partial(_write, probe, layout, as_text))
            others = [
                other
                for (opening, part), styles in OTHER_STYLES.items()
                if style.opening == opening and part in style.call
                for other in styles
            ]
            shows_result = partial(_shows_result, probe, layout, "{}" if as_text else {})
            short_ids = not shows_result("call_with_a_long_id")
            return ToolFormat((style, *others), variable, True, shows_result(IDS[0]), as_text, short_ids)
    listing = probe.whole([], {variable: TOOLS}) if variable and "tool_calls" not in probe.template else ""
    for marker, style in MENTIONED_CALLS.items():
        if marker in listing:
            return ToolFormat((style,), variable, writes_results=_shows_result(probe, layout, {}, IDS[0]))
    return ToolFormat((PLAIN,))


def _shows_result(probe: TemplateProbe, layout: ReplyFormat, arguments: Any, identifier: str) -> bool:
    calling = {"role": "assistant", "content": "", "tool_calls": [call(0, arguments, identifier)]}
    result = {"role": "tool", "content": ANSWER, "tool_call_id": identifier, "name": NAMES[0]}
    blank = {layout.key: ""} if layout.needs_key else {}
    return ANSWER in probe.whole([calling | blank, result], {"tools": TOOLS})


def _write(probe: TemplateProbe, layout: ReplyFormat, as_text: bool, *arguments: Any) -> str:
    """From the end of the reasoning to the end of the reply."""
    variables = {**layout.on, "tools": TOOLS}
    calls = [call(number, json.dumps(one) if as_text else one) for number, one in enumerate(arguments)]
    text = probe.reply(variables, tool_calls=calls, **({layout.key: REASONING} if layout.key else {}))
    close = layout.close.strip()
    # In a format whose blocks are messages, the closing marker may only end the question.
    ends_question = REASONING not in text and layout.close in layout.answer_closes
    if close and close in text.partition(NAMES[0])[0].rpartition(REASONING)[2] and not ends_question:
        text = text.rpartition(REASONING)[2].partition(close)[2].removeprefix(layout.gap)
    else:
        text = after_shared(text, probe.prompt(variables))
    text = re.sub("|".join(NAMES), "{name}", probe.before_end(text).rstrip())
    return _INDEX.sub("{index}", re.sub("|".join(IDS), "{id}", text))


def _derive(layout: ReplyFormat, write: Writer) -> CallStyle:
    """Raises `ValueError` or `LookupError` if the template writes no calls, or writes them in no known way."""
    simple = {"probe_a": "ProbeText"}
    notation = _notation(write({"probe_a": _NESTED}))
    one, two = write(simple), write(simple, simple)
    pairs = None
    if found := _OBJECT.search(one):
        arguments = found[0]
    else:
        pairs, notation = _pairs(write, notation)
        before, after = _cut(one, _LAST_SLOT, "ProbeText")
        size = len(notation.quote + pairs.value_end if pairs.string_end is None else pairs.string_end)
        arguments = before + "ProbeText" + after[:size]
    start, *parts, closing = SLOT.split(one.replace(arguments, "{arguments}"))
    body = "".join(parts)
    both = two.replace(arguments, "{arguments}").split(body)
    opening = start.lstrip()
    for close in sorted([*layout.answer_closes, ""], key=len, reverse=True):
        opening = opening.removeprefix(layout.answer_open + close)
    lead = start.removesuffix(opening) if opening else start
    style = CallStyle(opening, body, both[1] if len(both) == 3 else None, closing, pairs, notation, lead)
    _check(style, write)
    return style


def _notation(text: str) -> Notation:
    if not (found := _NOTATION.search(text)):
        raise ValueError("values are in no known notation")
    key_quote, colon, true, comma, null, quote = found.groups()
    return Notation(quote, not key_quote, comma, colon, python=(true, null) != ("true", "null"))


def _cut(text: str, *words: str) -> list[str]:
    """The text after each of `words`, which are patterns, up to the next."""
    if not (found := re.search("".join(f"(?:{word})(.*?)" for word in words) + r"\Z", text, re.S)):
        raise ValueError("the template leaves out a part of the call")
    return list(found.groups())


def _pairs(write: Writer, notation: Notation) -> tuple[Pairs, Notation]:
    strings = write({"probe_a": "ProbeText", "probe_b": "ProbeText"})
    first, middle, onward, _, last = _cut(strings, _LAST_SLOT, "probe_a", "ProbeText", "probe_b", "ProbeText")
    string_end = shared_start(onward, last).rstrip()
    separator, closing = onward.removeprefix(string_end), last.removeprefix(string_end)
    value_end = _cut(write({"probe_a": 73}), "probe_a", "73")[1].removesuffix(closing)
    empty = _cut(write({}), _LAST_SLOT)[0].removesuffix(closing)
    middles = {"string": middle}
    for kind, (value, pattern) in _SAMPLES.items():
        # The value is the last match, since a middle may name its type in the same words.
        middles[kind] = _cut(write({"probe_a": value}), "probe_a", f"(?:{pattern})(?!.*(?:{pattern}))")[0]
    python = notation.python or "True" in write({"probe_a": True}) or "None" in write({"probe_a": None})
    notation = replace(notation, python=python)
    quote = string_end.removesuffix(value_end)
    if quote and middle == middles["number"] + quote:
        quote = "'" if "['ProbeText']" in write({"probe_a": ["ProbeText"]}) else quote
        middles["string"] = middles["number"]
        return Pairs(first, separator, empty, middles, value_end, None), replace(notation, quote=quote)
    if not string_end:
        raise ValueError("nothing ends a string")
    cdata = "<![CDATA[" in write({"probe_a": "<\n"})
    return Pairs(first, separator, empty, middles, value_end, string_end, cdata), notation


def _check(style: CallStyle, write: Writer) -> None:
    calls: list[dict[str, Any]] = [{"probe_a": "Probe text", "probe_c": 7, "probe_d": _NESTED}, {}]
    for given in [calls[:1], calls[1:]] if style.between is None else [calls, calls[::-1]]:
        parser = CallParser([style], dict.fromkeys(NAMES, True), of_text)
        text = write(*given).removeprefix(style.lead).replace("{name}", NAMES[0])
        parser.feed(of_text(text.replace("{id}", IDS[0]).replace("{index}", "0")), final=True)
        if [json.loads(one.arguments) for one in parser.calls] != given:
            raise ValueError("the calls do not parse back")
