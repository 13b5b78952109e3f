"""Earlier messages in OpenAI's shape, fitted to what a model's template can write."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ..errors import InputError
from .replies.formats import ReplyFormat, ToolFormat

Message = dict[str, Any]

_REASONING_KEYS = "reasoning_content", "reasoning"


def reasoning_of(message: Mapping[str, Any]) -> str:
    return next((message[key] for key in _REASONING_KEYS if message.get(key) and isinstance(message[key], str)), "")


def read_calls(message: Message, number: int) -> Message:
    """The message with its calls checked, and their arguments as dicts, which is how templates take them."""
    calls = message.get("tool_calls")
    if not calls:  # Some templates take any message with this key for a call.
        return {key: value for key, value in message.items() if key != "tool_calls"}
    if not isinstance(calls, list | tuple):
        raise InputError(f"the tool_calls of message {number} must be a list")
    return {**message, "tool_calls": [_read_call(call, number, index) for index, call in enumerate(calls)]}


def _read_call(call: Any, number: int, index: int) -> Message:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if isinstance(call, Mapping) and isinstance(custom := call.get("custom"), Mapping):
        function = {"name": custom.get("name"), "arguments": {"input": custom.get("input") or ""}}
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError(f"tool call {index} of message {number} must be a dict with a 'function' and its 'name'")
    arguments = given = function.get("arguments") or {}
    if isinstance(given, str):  # A call that was cut short comes back with as much as it had.
        with suppress(ValueError):
            arguments = from_json(given, allow_partial="trailing-strings")
    if not isinstance(arguments, Mapping):
        arguments = {"input": given}
    identifier = str(call.get("id") or f"c{number:04}{index:04}")
    return {"id": identifier, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def without_late_system(chat: list[Message]) -> list[Message]:
    """Each system message but the first joins the message beside it, since many templates make roles alternate."""
    merged: list[Message] = []
    joins = False
    for message in chat:
        is_late = bool(merged) and message["role"] == "system"
        if (is_late and merged[-1]["role"] != "assistant") or (joins and message["role"] == "user"):
            merged[-1] = {**merged[-1], "content": f"{merged[-1]['content']}\n\n{message['content']}"}
        else:
            merged.append({**message, "role": "user"} if is_late else message)
        joins = is_late and merged[-1]["role"] == "user"
    return merged


def with_reasoning(chat: list[Message], layout: ReplyFormat) -> list[Message]:
    """Puts each reply's reasoning where the template looks for it."""

    def moved(message: Message) -> Message:
        reasoning = reasoning_of(message)
        # Where every block is a message of its own, the text beside a call may take the reasoning's place.
        crowded = message["content"] and message.get("tool_calls") and layout.close in layout.answer_closes
        if message["role"] != "assistant" or not (layout.needs_key or (reasoning and not crowded)):
            return message
        return {**message, layout.key: message.get(layout.key) or reasoning}

    return list(map(moved, chat)) if layout.key else chat


def with_tools(chat: list[Message], tools: list[Any], form: ToolFormat) -> tuple[list[Message], dict[str, Any]]:
    """The messages and the template's variables. What the template cannot write goes into the messages' text."""
    chat = _with_result_names(chat)
    if form.styles[0].between is None:
        chat = list(_one_call_each(chat))
    chat = [_adapted(message, form) for message in chat]
    if not form.writes_results:
        chat = _results_from_the_user(chat)
    if tools and not form.variable:
        chat = instructed(chat, _instruction(tools, form))
    if not tools:
        return chat, {}
    return chat, {form.variable: tools} if form.variable else {"tools": []}  # Some templates cannot do without.


def _with_result_names(chat: list[Message]) -> list[Message]:
    """Gives each result the name and the id of its call: the one that it names, or else the next in order."""
    named: list[Message] = []
    waiting: list[Message] = []
    for message in chat:
        if message["role"] == "assistant":
            waiting = list(message.get("tool_calls", ()))
        elif message["role"] == "tool" and waiting:
            call = next((call for call in waiting if call["id"] == message.get("tool_call_id")), waiting[0])
            waiting.remove(call)
            message = {**message, "name": call["function"]["name"], "tool_call_id": call["id"]}
        named.append(message)
    return named


def _one_call_each(chat: list[Message]) -> Iterator[Message]:
    """For templates that write one call to a message: each call, then its result."""
    later: list[Message] = []
    results: list[Message] = []
    for message in [*chat, None]:
        if later and message and message["role"] == "tool":
            results.append(message)
            continue
        for part in later:
            yield part
            identifier = part["tool_calls"][0]["id"]
            if result := next((one for one in results if one.get("tool_call_id") == identifier), None):
                results.remove(result)
                yield result
        yield from results
        later, results = [], []
        if message and len(calls := message.get("tool_calls", ())) > 1:
            later = [{**message, "tool_calls": calls[:1]}]
            later += [{"role": "assistant", "content": "", "tool_calls": [call]} for call in calls[1:]]
        elif message:
            yield message


def _adapted(message: Message, form: ToolFormat) -> Message:
    def identifier(given: Any) -> Any:
        is_short = len(str(given)) == 9 and str(given).isalnum()
        return hashlib.sha256(str(given).encode()).hexdigest()[:9] if form.short_ids and not is_short else given

    if "tool_call_id" in message:
        message = {**message, "tool_call_id": identifier(message["tool_call_id"])}
    if not (calls := message.get("tool_calls")):
        return message
    if not form.writes_calls:
        written = form.styles[0].write(
            [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
        )
        rest = {key: value for key, value in message.items() if key != "tool_calls"}
        return {**rest, "content": f"{message['content']}\n{written}" if message["content"] else written}
    adapted = []
    for call in calls:
        function = call["function"]
        if form.arguments_as_text:
            function = {**function, "arguments": json.dumps(function["arguments"], ensure_ascii=False)}
        adapted.append({**call, "id": identifier(call["id"]), "function": function})
    return {**message, "tool_calls": adapted}


def _results_from_the_user(chat: list[Message]) -> list[Message]:
    """Neighbouring results become one message, since many templates insist that roles alternate."""
    merged: list[Message] = []
    follows_result = False
    for message in chat:
        is_result = message["role"] == "tool"
        if is_result:
            text = f"The tool {message.get('name', '')} returned: {message['content']}"
            message = {"role": "user", "content": text}
        if follows_result and message["role"] == "user":
            message = {"role": "user", "content": f"{merged.pop()['content']}\n\n{message['content']}"}
        merged.append(message)
        follows_result = is_result
    if follows_result:  # A model that was not trained on results tends to repeat its call.
        merged[-1]["content"] += "\n\nNow answer in plain words, unless you need another tool."
    return merged


def _instruction(tools: list[Any], form: ToolFormat) -> str:
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = form.styles[0].write([("tool_name", {"argument_name": "value"})])
    return f"You can call these tools:\n{listing}\n\nTo call one, reply in this form and nothing else:\n{example}"


def instructed(chat: list[Message], instruction: str) -> list[Message]:
    """Joins the instruction to the first message, since not every template has a system role."""
    first = chat[0]
    if first["role"] in ("system", "developer"):
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *chat[1:]]
    if first["role"] == "user":
        return [{**first, "content": f"{instruction}\n\n{first['content']}"}, *chat[1:]]
    return [{"role": "user", "content": instruction}, *chat]
