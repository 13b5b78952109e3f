"""Chat messages to tokens, through the model's own template."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from ..deadline import check_deadline, interruptible
from ..errors import InputError, utf8
from ..options.tools import Tool
from ..tokenizer.tokenizer import Tokenizer, UnspellableError
from . import history
from .replies.formats import ReplyFormat
from .replies.probe import TemplateProbe, takes_late_system
from .replies.reader import Section
from .replies.reasoning import reply_format_of
from .replies.styles import tool_format_of
from .sandbox import render

_MAX_NESTING = 100


@dataclass(frozen=True)
class Turn:
    """What a request asks of the reply."""

    think: bool | None = None
    """`True` opens the reasoning, `False` closes it, and `None` leaves it to the template and the model."""
    answer: bool = False
    """Whether the answer must come next, so that any marker before it belongs to the prompt. Not with `think`."""
    tools: Sequence[Tool] = ()
    add_generation_prompt: bool = True
    schema: str = ""
    """The JSON Schema that the answer is held to, for the model to read."""


@dataclass(frozen=True)
class Encoded:
    """A prompt, and where it leaves the reply."""

    tokens: list[int]
    open_ended: bool = False
    """Whether it ends in the caller's text, which healing may retokenise."""
    section: Section | None = None
    """`None` unless a reply comes next."""
    begun: str = ""
    """The text of an unfinished message, where the model is to think first. It is not in `tokens`."""
    tool_results: Sequence[str] = ()


def is_unfinished(messages: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the last message is the assistant's, to be continued."""
    return messages[-1].get("role") == "assistant"


def instructed(tokenizer: Tokenizer, system: str, request: str) -> list[dict[str, str]]:
    """A system and a user message, joined into one where the template has no system role."""
    try:
        encode_chat(tokenizer, [{"role": "system", "content": "a"}, {"role": "user", "content": "a"}], {})
    except InputError:
        return [{"role": "user", "content": f"{system}\n\n{request}"}]
    return [{"role": "system", "content": system}, {"role": "user", "content": request}]


def with_template_for(tokenizer: Tokenizer, turn: Turn, arguments: Mapping[str, Any]) -> Tokenizer:
    """A tokenizer whose `template` is the one for this request."""
    if tokenizer.tool_template and (turn.tools or arguments.get("tools") or not tokenizer.template):
        tokenizer = copy(tokenizer)
        tokenizer.template = tokenizer.tool_template
    return tokenizer


def encode_chat(
    tokenizer: Tokenizer, messages: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any]
) -> list[int]:
    return encode_turn(tokenizer, messages, arguments, Turn()).tokens


def encode_turn(
    tokenizer: Tokenizer,
    messages: Sequence[Mapping[str, Any]],
    arguments: Mapping[str, Any],
    turn: Turn,
    check: Callable[[str], None] | None = None,
) -> Encoded:
    """Render the messages. Only the template's own text can spell special tokens. `check` may refuse the text."""
    tokenizer = with_template_for(tokenizer, turn, arguments)
    if not tokenizer.template:
        raise InputError("this model has no chat template; give it a string prompt, or use an instruct model")
    layout = reply_format_of(tokenizer)
    if turn.think and not layout.close:
        raise InputError("this model's chat template has no place for reasoning; leave out think")
    numbered = enumerate(interruptible(messages))
    plain = [history.read_calls(flatten(message, number), number) for number, message in numbered]
    if turn.schema and not any(turn.schema in message["content"] for message in plain):
        plain = history.instructed(plain, f"Answer in JSON that follows this schema:\n{turn.schema}")
    if any(message["role"] == "system" for message in plain[1:]) and not takes_late_system(
        TemplateProbe.of(tokenizer)
    ):
        plain = history.without_late_system(plain)
    given = [plain, arguments, [tool.spec for tool in turn.tools]]
    escape, cursor = unused_characters(_dump(given))
    chat, variables, tools = _protect(tokenizer, given, escape)
    if turn.tools and "tools" in variables:
        raise InputError("the tools are given twice; leave them out of template_args")
    chat = history.with_reasoning(chat, layout)
    if tools or any(message.get("tool_calls") for message in chat):
        chat, listed = history.with_tools(chat, tools, tool_format_of(tokenizer))
        variables |= listed
    variables = tokenizer.roles | _switched(variables, layout, turn)

    def rendered(messages: list[dict[str, Any]], add_generation_prompt: bool) -> str:
        settings = {**variables, "add_generation_prompt": add_generation_prompt, "messages": messages}
        text = render(tokenizer.template or "", settings)
        # Templates that print a dict, or write ASCII JSON, spell out the mark that keeps a name from being special.
        return text.replace(repr(escape)[1:-1], escape).replace(json.dumps(escape)[1:-1], escape)

    unfinished = (
        is_unfinished(messages) and turn.add_generation_prompt and not variables.get("add_generation_prompt")
    )
    section: Section | None
    begun = ""
    if not turn.add_generation_prompt or not (unfinished or variables.get("add_generation_prompt", True)):
        text, section = rendered(chat, False), None
    elif not unfinished:
        text, section = _positioned(rendered(chat, True), layout, turn)
    elif layout.close and len(chat) > 1:
        text, section, begun = _continued(rendered(chat[:-1], True), chat[-1], layout, turn)
    else:  # The mark shows where to cut, and keeps the template from trimming trailing spaces.
        chat[-1]["content"] += cursor
        text, found, _ = rendered(chat, False).partition(cursor)
        if not found:
            raise InputError("the chat template drops the last assistant message, so it cannot be continued")
        section = "answer"
    open_ended = unfinished and not (turn.think and section != "reasoning")
    if check:
        check(text.replace(escape, ""))
    try:
        tokens = tokenizer.encode(text, escape=escape, trims=not open_ended)
    except UnspellableError as error:  # Name the offset in the caller's text, which they can find.
        character = error.character.decode(errors="replace")
        offsets = (message["content"].find(character) for message in plain)
        raise UnspellableError(error.character, next((at for at in offsets if at >= 0), error.offset)) from None
    tokens = tokens if tokenizer.template_adds_prefix else tokenizer.with_prefix(tokens)
    results = [message["content"] for message in plain if message["role"] == "tool"]
    return Encoded(tokens, open_ended, section, begun.replace(escape, ""), results)


def _switched(variables: dict[str, Any], layout: ReplyFormat, turn: Turn) -> dict[str, Any]:
    """The caller's variables, and those that switch thinking."""
    if turn.think is None:
        return variables
    if turn.think and not variables.get("enable_thinking", True):
        raise InputError("think asks for reasoning, and enable_thinking in template_args forbids it; give one")
    return {**(layout.on if turn.think else layout.off), **variables}


def _positioned(prompt: str, layout: ReplyFormat, turn: Turn) -> tuple[str, Section]:
    """The prompt with the reasoning opened or closed as `turn` asks, and the section that it ends in."""
    close, end = layout.close.strip(), prompt.rstrip()
    if layout.answer_open and end.endswith(layout.answer_open.strip()):
        return prompt, "answer"
    # Where every block is a message of its own, the closing marker also ends the user's.
    closed = close and end.endswith(close) and layout.close not in layout.answer_closes
    if turn.think and closed:
        raise InputError("the messages or template_args switch thinking off; leave out think, or that switch")
    if close and not closed and end.endswith(layout.open.strip()):
        if turn.think is not False:
            return prompt, "opened"
        prompt += layout.close + layout.gap
    elif turn.think:
        return prompt + layout.open, "opened"
    elif turn.think is False and not closed:
        prompt += layout.skip
    elif turn.think is False and prompt == end:
        prompt += layout.gap
    return (prompt + layout.answer_open, "answer") if turn.answer else (prompt, "between")


def _continued(
    prompt: str, message: Mapping[str, Any], layout: ReplyFormat, turn: Turn
) -> tuple[str, Section, str]:
    """For an unfinished message of a model that thinks: the text, its last section, and what must wait."""
    content, opener = message["content"], layout.open.strip()
    if content.lstrip().startswith(opener):  # The caller has written some of the reasoning, or all of it.
        _, section = _positioned(prompt, layout, Turn())
        text = prompt + (content.lstrip().removeprefix(opener).lstrip() if section == "opened" else content)
        if layout.close.strip() in content:
            return text, "answer", ""
        if turn.think is False:
            return text + layout.close + layout.gap + layout.answer_open, "answer", ""
        return text, "reasoning", ""
    if reasoning := history.reasoning_of(message):
        text = _positioned(prompt, layout, Turn(think=True))[0] + reasoning
        return text + layout.close + layout.gap + layout.answer_open + content, "answer", ""
    if turn.think:
        return *_positioned(prompt, layout, turn), content
    return _positioned(prompt, layout, Turn(think=False, answer=True))[0] + content, "answer", ""


def _dump(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"the messages or template_args nest too deeply, or are not plain data: {error}") from None


def _protect(tokenizer: Tokenizer, value: Any, escape: str, depth: int = 0) -> Any:
    """A copy in which no string spells a special token."""
    if depth > _MAX_NESTING:
        raise InputError(f"the messages or template_args nest more than {_MAX_NESTING} levels deep")
    if isinstance(value, str):
        utf8(value, "a message or template value")
        return tokenizer.disarm(value, escape)
    if isinstance(value, Mapping):
        check_deadline()
        return {
            _protect(tokenizer, key, escape): _protect(tokenizer, item, escape, depth + 1)
            for key, item in interruptible(value.items())
        }
    if isinstance(value, list | tuple):
        return [_protect(tokenizer, item, escape, depth + 1) for item in interruptible(value)]
    return value


def flatten(message: Mapping[str, Any], number: int) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"message {number} must be a dict with a 'role' and a 'content'")
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    if isinstance(content, list) and all(
        isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content
    ):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"the content of message {number} must be a string or a list of text parts")
    return {**message, "content": content}


def unused_characters(text: str) -> tuple[str, str]:
    """Two private-use characters that `text` neither holds nor spells out as an escape."""
    used = set(text)
    used.update(chr(int(code, 16)) for code in re.findall(r"\\U(00(?:0f|10)[0-9a-f]{4})", text))
    pairs = re.findall(r"\\u(db[0-9a-f]{2})\\+u(d[c-f][0-9a-f]{2})", text)
    used.update(bytes.fromhex(high + low).decode("utf-16-be") for high, low in pairs)
    free = (character for character in map(chr, range(0x10FFFD, 0xF0000, -1)) if character not in used)
    if not (first := next(free, "")) or not (second := next(free, "")):
        raise InputError("the text uses every private-use character, and two are needed as marks; remove some")
    return first, second
