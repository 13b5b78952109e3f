"""Chat messages to tokens, through the model's own template in Jinja's sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from ..errors import InputError
from ..options import utf8
from .tokenizer import Tokenizer, UnspellableError

_MAX_NESTING = 100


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


def encode_chat(
    tokenizer: Tokenizer, messages: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any]
) -> list[int]:
    """Render the messages. Only the template's own text can spell special tokens."""
    if not tokenizer.template:
        raise InputError("this model has no chat template; give it a string prompt, or use an instruct model")
    chat = [flatten(message, number) for number, message in enumerate(messages)]
    escape, cursor = unused_characters(json.dumps([chat, arguments], ensure_ascii=False, default=str))

    def protect(value: Any, depth: int = 0) -> Any:
        if depth > _MAX_NESTING:
            raise InputError(f"the messages or template_args nest more than {_MAX_NESTING} levels deep")
        if isinstance(value, str):
            utf8(value, "a message or template value")
            return tokenizer.disarm(value, escape)
        if isinstance(value, Mapping):
            return {protect(key): protect(item, depth + 1) for key, item in value.items()}
        return [protect(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value

    chat = protect(chat)
    unfinished = is_unfinished(messages)
    if unfinished:  # The mark shows where to cut, and keeps the template from trimming trailing spaces.
        chat[-1]["content"] += cursor
    variables = {"tools": None, "documents": None, "add_generation_prompt": not unfinished}
    try:
        template = _compile(tokenizer.template)
        text = template.render({**tokenizer.roles, **variables, **protect(arguments), "messages": chat})
    except InputError:
        raise
    except Exception as error:  # A template is a program, and can fail in any way.
        raise InputError(f"the model's chat template rejects these messages: {error}") from error
    if unfinished:
        if cursor not in text:
            raise InputError("the chat template drops the last assistant message, so it cannot be continued")
        text = text[: text.index(cursor)]
    try:
        tokens = tokenizer.encode(text, escape=escape, trims=not unfinished)
    except UnspellableError as error:  # Name the offset in the caller's text, which they can find.
        character = error.character.decode(errors="replace")
        offsets = (message["content"].replace(escape, "").find(character) for message in chat)
        raise UnspellableError(error.character, next((at for at in offsets if at >= 0), error.offset)) from None
    return tokens if tokenizer.template_adds_prefix else tokenizer.with_prefix(tokens)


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
    used = set(text)
    free = (character for character in map(chr, range(0x10FFFD, 0xF0000, -1)) if character not in used)
    if not (first := next(free, "")) or not (second := next(free, "")):
        raise InputError("the text uses every private-use character, and two are needed as marks; remove some")
    return first, second


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


@lru_cache(maxsize=8)
def _compile(source: str) -> jinja2.Template:
    """Templates are written for transformers, so they get the same settings and helpers."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    # `generation` blocks only mark text for training.
    return environment.from_string(re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source))
