"""Replies that each real template renders are accepted by our grammar, and parsed back equal."""

import json
import os
import re
from functools import cache, partial

import pytest

from tests.chat.templates import NAMES, tokenizer_for
from tokentree import InputError
from tokentree.chat.messages import Turn, encode_turn
from tokentree.chat.replies import symbols
from tokentree.chat.replies.formats import PLAIN
from tokentree.chat.replies.parser import CallParser
from tokentree.chat.replies.reader import Reader, exits
from tokentree.chat.replies.reasoning import reply_format_of
from tokentree.chat.replies.styles import tool_format_of
from tokentree.chat.sandbox import render
from tokentree.constraints.calls import calls_grammar, tool_schemas
from tokentree.constraints.grammar import Grammars
from tokentree.options.tools import read_tools


def described(**properties):
    return {key: {**schema, "description": key} for key, schema in properties.items()}


PLACE = {"type": "object", "properties": described(lat={"type": "number"}, name={"type": "string"})}
BOOK = {
    "type": "object",
    "properties": described(
        note={"type": "string"},
        code={"type": "string"},
        seats={"type": "integer"},
        cabin={"type": "string", "enum": ["first", "second"]},
        flexible={"type": "boolean"},
        stops={"type": "array", "items": PLACE},
    ),
    "required": ["note", "seats"],
}
TOOLS = read_tools(
    [
        {"name": "book", "description": "Book a trip.", "parameters": BOOK},
        {"name": "book_time", "description": "Tell the time."},
    ]
)
ARGUMENTS = {
    "stops": [{"name": "Zürich HB", "lat": -47.5}, {}],
    "flexible": False,
    "seats": 12,
    "code": "007",
    "cabin": "second",
    "note": 'Say "北京" {twice},\nthen [stop]: 1 < 2',
}
CALLS = [("book", ARGUMENTS), ("book_time", {})]
REASONING, ANSWER = "It is <far>.\n\nSo… by train", "Take the 9:05 <b>train</b>, café on board."
QUESTION = {"role": "user", "content": "To Zurich?"}

NO_CALLS_OF_ITS_OWN = {
    "CohereForAI-c4ai-command-r-plus-tool_use": "indents its JSON, and never ends the turn",
    "GigaChat3-10B-A1.8B": "ends the reply before the call",
    "MiniMax-M3": "writes nested values as XML",
    "fireworks-ai-llama-3-firefunction-v2": "needs variables of its own",
}
"""These templates can write calls, but their models get the plain format."""
AMBIGUOUS = {"LFM2.5-VL": "writes quotes inside strings without escapes, which our grammar asks its model for"}


def written(tokenizer, variables, **fields):
    """The prompt and a reply, by the template alone. The reply runs up to its end token."""
    settings = {
        **tokenizer.roles,
        "enable_thinking": True,
        "thinking": True,
        "reasoning_effort": "high",
        **variables,
    }
    prompt = render(tokenizer.template, {**settings, "messages": [QUESTION], "add_generation_prompt": True})
    messages = [QUESTION, {"role": "assistant", "content": "", **fields}]
    whole = render(tokenizer.template, {**settings, "messages": messages, "add_generation_prompt": False})
    prompt, whole = (text.rpartition(QUESTION["content"])[2] for text in (prompt, whole))
    units = [re.findall(r"<[^<>\s]+>|\w+|(?s:.)", text) for text in (prompt, whole)]
    shared = "".join(os.path.commonprefix(units))  # noqa: RUF071
    tokens = tokenizer.encode(whole[len(shared) :])
    end = next((at for at, token in enumerate(tokens) if token in tokenizer.vocabulary.ends), len(tokens))
    return prompt[len(shared) :], "".join(symbols.of_token(tokenizer.vocabulary, token) for token in tokens[:end])


def thought(tokenizer, variables, **fields):
    """A reply with reasoning, if the template can write one."""
    for key in "reasoning_content", "reasoning", "thinking":
        try:
            unused, reply = written(tokenizer, variables, **fields, **{key: REASONING})
        except InputError:
            continue
        if symbols.of_text(REASONING) in reply:
            return unused, reply
    return None


def calling(tokenizer, calls, think):
    """A reply with these calls, if the template can write one."""
    for write in dict, partial(json.dumps, ensure_ascii=False):
        fields = {
            "tool_calls": [
                {
                    "id": f"abc12345{at}",
                    "type": "function",
                    "function": {"name": name, "arguments": write(arguments)},
                }
                for at, (name, arguments) in enumerate(calls)
            ]
        }
        variables = {"tools": [tool.spec for tool in TOOLS], "functions": "[]", "datetime": "now"}
        try:
            found = (think and thought(tokenizer, variables, **fields)) or written(tokenizer, variables, **fields)
        except InputError:
            continue
        if "second" in found[1] or (not calls[0][1] and calls[0][0] in found[1]):
            return found
    return None


def read(tokenizer, section, pieces):
    """The reasoning, the answer, the calls and their symbols, from a reply that arrives in these pieces."""
    encode, styles = partial(symbols.of_markup, tokenizer), tool_format_of(tokenizer).styles
    reader = Reader(exits(reply_format_of(tokenizer), styles, [tool.name for tool in TOOLS], encode), section)
    parser = CallParser(styles, tool_schemas(TOOLS), encode)
    found = dict.fromkeys(["reasoning", "text", "tool_call", "marker"], "")
    everything = ""
    for at, piece in enumerate(pieces, 1):
        reader, parts = reader.feed(piece, final=at == len(pieces))
        for kind, part in parts:
            found[kind] += part
            everything += part
            if kind == "tool_call":
                parser.feed(part)
    assert everything == "".join(pieces)
    if found["tool_call"]:
        parser.feed("", final=True)
    assert all(call.complete for call in parser.calls)
    reasoning, answer = (symbols.to_bytes(found[kind]).decode() for kind in ("reasoning", "text"))
    calls = [(call.name, json.loads(call.arguments)) for call in parser.calls]
    return reasoning, answer.rstrip(), calls, found["tool_call"].rstrip()


def check(tokenizer, unused, reply, reasoning, answer, calls):
    """`unused` is the end of the generation prompt that the template leaves out of a finished reply."""
    section = encode_turn(tokenizer, [QUESTION], reply_format_of(tokenizer).on, Turn(tools=TOOLS)).section
    if unused.strip() or (section == "opened" and not reasoning and calls):
        section = "opened" if reasoning and not reply.lstrip().startswith(("<", "[")) else "between"
        section = "between" if reasoning and reply[0] > "\xff" else section
    whole = read(tokenizer, section, [reply])
    assert whole[:3] == (reasoning, answer, calls)
    assert read(tokenizer, section, list(reply)) == whole
    for cut in range(1, len(reply), 23):
        assert read(tokenizer, section, [reply[:cut], reply[cut:]]) == whole
    if calls:
        match = start(tokenizer)
        for token in symbols.to_tokens(tokenizer, whole[3]):
            assert match.allows(token, tokenizer.vocabulary.pieces[token])
            match = match.advance(token, tokenizer.vocabulary.pieces[token])
        assert match.complete


def start(tokenizer):
    encode = partial(symbols.of_markup, tokenizer)
    grammar = calls_grammar(tool_format_of(tokenizer).styles, tool_schemas(TOOLS), encode)
    return Grammars(tokenizer).start("tools", grammar)


@cache
def abilities(name):
    tokenizer = tokenizer_for(name)
    return bool(thought(tokenizer, {}, content=ANSWER)), bool(calling(tokenizer, CALLS[:1], True))


@pytest.mark.parametrize("special", [True, False], ids=["special", "text"])
@pytest.mark.parametrize("name", NAMES)
def test_a_rendered_reply_is_accepted_and_parsed_back(name, special):
    tokenizer = tokenizer_for(name, special)
    thinks, calls = abilities(name)
    if thinks:
        check(tokenizer, *thought(tokenizer, {}, content=ANSWER), REASONING, ANSWER, [])
    style = tool_format_of(tokenizer).styles[0]
    if name in NO_CALLS_OF_ITS_OWN:
        assert style is PLAIN
    elif calls and name not in AMBIGUOUS:
        for given in [CALLS[:1], CALLS[1:]] if style.between is None else [CALLS]:
            unused, reply = calling(tokenizer, given, True)
            check(tokenizer, unused, reply, REASONING if symbols.of_text(REASONING) in reply else "", "", given)


def test_nine_in_ten_templates_pass():
    able = [name for name in NAMES if any(abilities(name)) or name in NO_CALLS_OF_ITS_OWN]
    failing = len(NO_CALLS_OF_ITS_OWN) + len(AMBIGUOUS)
    print(f"{len(able) - failing} of {len(able)} pass, of {len(NAMES)} templates")
    assert failing <= len(able) / 10
