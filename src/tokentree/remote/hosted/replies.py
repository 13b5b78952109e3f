"""Reads one sample out of a hosted API's answers: its text, its reasoning and its tool calls."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from ...chat.schemas import is_valid
from ...errors import ConstraintError
from ...options.tools import Tool
from ...results import Chunk, FinishReason, PartialCall, TokenLogprob, ToolCall
from ..client import Json
from .api import finish_of, message_of, reasoning_of


class Reply:
    """`stops` are the stop strings to apply here."""

    def __init__(self, index: int, text: str, stops: Sequence[str]) -> None:
        self.text = text
        self.reasoning = ""
        self.logprobs: list[TokenLogprob] = []
        self.finish: FinishReason | None = None
        self.stop: str | None = None
        self.ended_here = False
        """Whether a stop string or the caller has ended it, although the server may write on."""
        self.last: Json = {}
        """The latest choice, for the fields that only some servers add."""
        self._index = index
        self._stops = stops
        self._held = ""
        self._shown = 0
        """How many of `logprobs` have gone out with a chunk."""
        self._calls: list[PartialCall] = []
        self._latest: dict[int, int] = {}
        """For each of the server's indexes, the place in `_calls` of the last call that had it."""

    def read(self, choice: Json) -> Iterator[Chunk]:
        """Take in a whole choice or a streamed part of one, and yield what is new."""
        if self.ended_here:
            return
        self.last = choice
        self.finish = finish_of(choice) or self.finish
        message, source = message_of(choice), choice.get("source", "model")
        self.logprobs += logprobs_of(choice)
        if reasoning := reasoning_of(choice):
            self.reasoning += reasoning
            yield Chunk(reasoning, source, self._index, kind="reasoning")
        if text := self._settle(choice.get("text") or message.get("content") or ""):
            self.text += text
            yield Chunk(text, source, self._index, tuple(self.logprobs[self._shown :]))
            self._shown = len(self.logprobs)
        for position, part in enumerate(message.get("tool_calls") or ()):
            yield self._read_call(part, position, source)

    def end(self, finish: FinishReason) -> None:
        self.finish = finish
        self.ended_here = True

    def calls(self, tools: Sequence[Tool]) -> tuple[list[ToolCall], PartialCall | None]:
        """The finished calls, checked against `tools`, and the one that was cut short."""
        parts = list(self._calls)
        cut = parts.pop() if parts and self.finish == "length" and _arguments(parts[-1].text) is None else None
        return [_checked(part, tools) for part in parts], cut

    def _read_call(self, part: Json, position: int, source: Any) -> Chunk:
        function = part.get("function") or {}
        key = part.get("index", position)
        name, at = function.get("name") or "", self._latest.get(key)
        # Some servers give every call the same index, or none, so that only the ids tell them apart.
        if at is None or (name and part.get("id") and part["id"] != self._calls[at].id):
            at = self._latest[key] = len(self._calls)
            self._calls.append(PartialCall(name, part.get("id") or f"call_{key}", at))
        call = self._calls[at]
        more = function.get("arguments") or ""
        more = more if isinstance(more, str) else json.dumps(more)
        self._calls[at] = replace(call, text=call.text + more)
        return Chunk(more, source, self._index, kind="tool_call", call=replace(call, text=""))

    def _settle(self, more: str) -> str:
        """The new text that is neither a stop string nor possibly the start of one."""
        text, self._held = self._held + more, ""
        if found := [(text.index(stop), stop) for stop in self._stops if stop in text]:
            at, self.stop = min(found)
            self.end("stop")
            return text[:at]
        if self._stops and not self.finish:
            tails = (text[at:] for at in range(max(len(text) - max(map(len, self._stops)), 0), len(text)))
            self._held = next((tail for tail in tails if any(stop.startswith(tail) for stop in self._stops)), "")
        return text[: len(text) - len(self._held)]


def _arguments(text: str) -> Json | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _checked(call: PartialCall, tools: Sequence[Tool]) -> ToolCall:
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if not tool:
        raise ConstraintError(
            f"the server called {call.name!r:.60}, which is not a tool that it may call; try again"
        )
    arguments = _arguments(call.text or "{}")
    if arguments is None or not is_valid(arguments, tool.parameters, tool.parameters):
        raise ConstraintError(
            f"the server's arguments for {call.name} break its schema: {call.text:.200}; try again"
        )
    return ToolCall(call.name, arguments, call.id)


def logprobs_of(choice: Json) -> list[TokenLogprob]:
    """From either route's shape. The API gives no ids, so each is -1."""
    found = choice.get("logprobs") or {}
    if entries := found.get("content"):
        return list(map(_token, entries))
    texts, values = found.get("tokens") or (), found.get("token_logprobs") or ()
    tops = chain(found.get("top_logprobs") or (), repeat(None))
    steps = []
    for text, value, top in zip(texts, values, tops, strict=False):
        others = [{"token": other, "logprob": logprob} for other, logprob in (top or {}).items()]
        steps.append(_token({"token": text, "logprob": value, "top_logprobs": others}))
    return steps


def _token(entry: Mapping[str, Any]) -> TokenLogprob:
    data = entry["token"].encode(errors="replace") if entry.get("bytes") is None else bytes(entry["bytes"])
    logprob = -9999.0 if entry["logprob"] is None else entry["logprob"]
    return TokenLogprob(-1, data, logprob, tuple(map(_token, entry.get("top_logprobs") or ())))
