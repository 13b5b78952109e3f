"""Reply formats as data. Every string is written as a template writes it, special tokens by their names."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..schemas import KINDS, kind_of

SLOT = re.compile(r"(\{(?:name|id|index|arguments)\})")
TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_/ ]+\]")
_UNIT = re.compile(rf"{TAG.pattern}|\w+|.", re.S)


def units(text: str) -> list[str]:
    """The tags, words and other characters of `text`. A marker never starts or ends inside one."""
    return _UNIT.findall(text)


@dataclass(frozen=True)
class ReplyFormat:
    """The markers around reasoning and answer. Their whitespace is written exactly and read loosely."""

    open: str = ""
    close: str = ""
    """Empty for a model that does not think."""
    gap: str = ""
    """The whitespace after `close`."""
    answer_opens: tuple[str, ...] = ()
    answer_closes: tuple[str, ...] = ()
    skip: str = ""
    """What goes before a direct answer, where the template has neither opened nor closed the reasoning."""
    on: Mapping[str, Any] = field(default_factory=dict)
    off: Mapping[str, Any] = field(default_factory=dict)
    """The template's variables that switch thinking on and off."""
    key: str = ""
    """The field of an earlier message in which the template looks for reasoning."""
    needs_key: bool = False

    @property
    def answer_open(self) -> str:
        return self.answer_opens[0] if self.answer_opens else ""


@dataclass(frozen=True)
class Notation:
    """How values are written. By default it is JSON. `'` quotes Python's strings; other quotes have no escapes."""

    quote: str = '"'
    bare_keys: bool = False
    comma: str = ", "
    colon: str = ": "
    python: bool = False
    """Whether `True`, `False` and `None` may stand for JSON's constants."""


@dataclass(frozen=True)
class Pairs:
    """Arguments written one by one: `first`, a key, a middle, a value and its end, then `separator` and a key."""

    first: str
    separator: str
    empty: str
    """What stands for no arguments at all."""
    middles: Mapping[str, str]
    """By the kind of the value."""
    value_end: str
    string_end: str | None
    """Ends a string that is written bare. With `None`, strings are quoted like those inside other values."""
    cdata: bool = False
    """Whether a bare string may be wrapped in XML's `<![CDATA[` and `]]>`."""


@dataclass(frozen=True)
class CallStyle:
    """Tool calls: `opening`, then `call` for each with `between` between them, then `closing`."""

    opening: str
    call: str
    """With the slots `{name}`, `{arguments}`, and perhaps `{id}` or `{index}`."""
    between: str | None
    """`None` where a reply holds one call at most."""
    closing: str
    pairs: Pairs | None = None
    """Without them, the arguments are one object."""
    notation: Notation = Notation()
    lead: str = ""
    """What comes before `opening` in a reply that has no answer."""

    def write(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        written = []
        for index, (name, arguments) in enumerate(calls):
            slots = {"{name}": name, "{id}": f"call{index:05}", "{index}": str(index)}
            slots["{arguments}"] = self._write_arguments(arguments)
            written.append("".join(slots.get(part, part) for part in SLOT.split(self.call)))
        between = f"{self.closing}\n{self.opening}" if self.between is None else self.between
        return self.opening + between.join(written) + self.closing

    def _write_arguments(self, arguments: Mapping[str, Any]) -> str:
        def dumps(value: Any) -> str:
            return json.dumps(value, ensure_ascii=False, separators=(self.notation.comma, self.notation.colon))

        if not (pairs := self.pairs):
            return dumps(arguments)
        written = [
            key + pairs.middles["string"] + value + pairs.string_end
            if isinstance(value, str) and pairs.string_end is not None
            else key + pairs.middles[kind_of(value)] + dumps(value) + pairs.value_end
            for key, value in arguments.items()
        ]
        return pairs.first + pairs.separator.join(written) if written else pairs.empty


@dataclass(frozen=True)
class ToolFormat:
    """How a model calls tools, and what its template does for us. The rest goes into the messages' text."""

    styles: tuple[CallStyle, ...]
    """The template's own first."""
    variable: str = ""
    """The template's variable for the list of tools, if it has one."""
    writes_calls: bool = False
    writes_results: bool = False
    arguments_as_text: bool = False
    short_ids: bool = False
    """Whether the template insists on ids of nine characters."""


_JSON_CALL = '{name}", "arguments": {arguments}'

PLAIN = CallStyle('{"name": "', _JSON_CALL, '}\n{"name": "', "}")
"""Asked for in the prompt, where a template shows no format of its own."""

# The rest of this file is what probing cannot find, because templates never write it themselves.

MENTIONED_REASONING = (
    ReplyFormat("<think>", "</think>", "", ("<response>",), ("</response>",)),
    ReplyFormat("<think>\n", "\n</think>", "\n\n"),
    ReplyFormat("[THINK]", "[/THINK]"),
    ReplyFormat("<|START_THINKING|>", "<|END_THINKING|>"),
    ReplyFormat("<|inner_prefix|>", "<|inner_suffix|>"),
)
"""For templates that name all of these markers, but drop the reasoning of earlier messages."""

MENTIONED_CALLS = {
    "<tool_call>": CallStyle(
        '<tool_call>\n{"name": "', _JSON_CALL, '}\n</tool_call>\n<tool_call>\n{"name": "', "}\n</tool_call>"
    ),
    "<|tool_call|>": CallStyle('<|tool_call|>[{"name": "', _JSON_CALL, '}, {"name": "', "}]"),
    "<|tool_list_start|>": CallStyle(
        "<|tool_call_start|>[",
        "{name}{arguments}",
        "), ",
        ")]<|tool_call_end|>",
        Pairs("(", ", ", "(", dict.fromkeys(KINDS, "="), "", None),
        Notation(python=True),
    ),
}
"""For templates that have this marker in their list of tools, but drop the calls of earlier messages."""

_HARMONY = CallStyle(
    "<|channel|>commentary to=functions.",
    "{name} <|constrain|>json<|message|>{arguments}",
    None,
    "",
    notation=Notation(comma=",", colon=":"),
)
OTHER_STYLES = {
    ("to=functions.", "<|channel|>"): (_HARMONY, replace(_HARMONY, opening="<|channel|>analysis to=functions.")),
    ('{"name": "', '"parameters"'): (
        CallStyle('{"type": "function", "name": "', '{name}", "parameters": {arguments}', None, "}"),
    ),
}
"""What models also write, by the opening of their template's style and a part of its call."""

OTHER_ANSWER_OPENS = {
    "<|channel|>final<|message|>": (
        "<|channel|>commentary<|message|>",
        "<|channel|>final <|constrain|>json<|message|>",
    )
}
