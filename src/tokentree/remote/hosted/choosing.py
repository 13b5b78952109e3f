"""`choose` on a hosted API: by `logit_bias` where that works, else by a JSON-schema enum."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Any

from ...chat.messages import is_unfinished
from ...errors import InputError, RemoteError
from ...options import ChoiceOptions, Prompt
from ...results import Choice
from ..client import Json
from ..tasks import RemoteTask
from ..tokenizers import Speller
from .api import HostedApi, Refused, finish_of, reasoning_of
from .forks import Fork
from .optimistic import Stuck, Walk
from .relay import REASONING_ROOM, messages_of

_ENUM = 250  # Past this many values, OpenAI also limits their total length.
Spelling = Callable[[], tuple[Speller | None, Sequence[int]]]


@dataclass
class _Question:
    """One prompt, and what is learned while it is answered."""

    task: RemoteTask
    messages: list[Json]
    settings: ChoiceOptions
    thinking: Json
    """The fields that switch reasoning on or off."""
    reasoning: str = ""


class HostedChooser:
    """One set of options, for any number of prompts. `spelling` gives a speller, if any, and the end tokens."""

    def __init__(self, api: HostedApi, members: dict[str, Any], spelling: Spelling, limit: int) -> None:
        self._api = api
        self._members = members
        self._spelling = spelling
        self._limit = limit
        self._lock = Lock()
        self._trie: tuple[Fork | None, dict[int, str]] | None = None

    def work(self, prompt: Prompt, settings: ChoiceOptions, lack: str) -> Callable[[RemoteTask], Choice]:
        messages = messages_of(prompt) or [{"role": "user", "content": str(prompt)}]
        asked = [
            name for name in settings.changed() if name not in ("means", "prune", "heal", "cache_salt", "think")
        ]
        if settings.heal == "exact":
            asked.append("heal='exact'")
        if settings.means not in ("auto", "bias", "schema"):
            asked.append(f"means={settings.means!r}")
        if asked:
            raise InputError(f"choose cannot take {asked[0]} here: {lack}")
        if settings.thinks and settings.means == "bias":
            raise InputError("means='bias' would mask the reasoning too; leave out means or think")
        thinking = self._api.thinking(settings.think) or self._api.answering
        return lambda task: self._choose(_Question(task, messages, settings, thinking))

    def _choose(self, question: _Question) -> Choice:
        api, means = self._api, question.settings.means
        unasked = means == "auto" and not question.settings.thinks
        root, endings = None, dict[int, str]()
        if means == "bias" or (unasked and "logit_bias" not in api.refused and api.bias.due()):
            root, endings = self._forks()
        if root:
            walk = Walk(api, question.task, question.messages, question.thinking, root, endings, self._limit)
            return self._by_bias(question, walk)
        if means == "bias":
            raise InputError("means='bias' needs tokens that spell the options; pass tokenizer= to connect")
        return self._by_schema(question, list(self._members))

    def _by_bias(self, question: _Question, walk: Walk) -> Choice:
        """Where the walk fails, a schema decides among the options that it has left."""
        api, pinned = self._api, question.settings.means == "bias"
        takes_bias = True
        try:
            return self._choice(question, walk.run(), "bias", walk.estimates)
        except Refused as error:
            takes_bias = False
            if error.status:
                api.refused.add("logit_bias")
            if pinned:
                raise RemoteError(f"{error}; leave out means, so that a schema is used") from None
        except Stuck:
            if not walk.continues and walk.at.text and (pinned or "response_format" in api.refused):
                return self._insist(question, walk)
            if pinned:
                raise RemoteError(
                    "the replies named no option; leave out means, so that a schema is used"
                ) from None
        try:
            return self._by_schema(question, list(walk.at.options()))
        except Refused as error:
            if error.status:
                api.refused.add("response_format")
            if not takes_bias or walk.continues:
                raise
        return self._insist(question, walk)

    def _insist(self, question: _Question, walk: Walk) -> Choice:
        """Show the settled text as the assistant's last message, although the server will start a new one."""
        walk.continues = True
        with suppress(Stuck):
            return self._choice(question, walk.run(), "bias")
        raise RemoteError("the replies named no option; list the options in the prompt")

    def _forks(self) -> tuple[Fork | None, dict[int, str]]:
        """The options' trie, and the tokens that may follow an option."""
        with self._lock:
            if self._trie:
                return self._trie
            spell, ends = self._spelling()
            if not spell:
                return None, {}
            lasts = {mark: spell(f"0{mark}")[-1] for mark in ".\n"}
            marks = {token: mark for mark, (token, data) in lasts.items() if data == mark.encode()}
            self._trie = Fork.of(list(self._members), spell), marks | dict.fromkeys(ends, "")
            return self._trie

    def _by_schema(self, question: _Question, options: list[str]) -> Choice:
        while len(options) > 1:  # With several groups, their winners meet again.
            groups = (options[at : at + _ENUM] for at in range(0, len(options), _ENUM))
            options = [self._enum(question, group) if len(group) > 1 else group[0] for group in groups]
        return self._choice(question, options[0], "schema")

    def _enum(self, question: _Question, options: list[str]) -> str:
        api, settings, messages = self._api, question.settings, question.messages
        if is_unfinished(messages):  # An object cannot go on from the assistant's text, so ask for a new message.
            messages = [*messages, {"role": "user", "content": "Give the words that come next."}]
        body = {
            "messages": messages,
            "response_format": _enum_format(options),
            "temperature": 0,
            **question.thinking,
        }
        spare = ["temperature"] if settings.thinks else ["temperature", "reasoning_effort"]
        short = 32 + max(len(json.dumps(option)) for option in options)
        long = short + max(REASONING_ROOM, settings.think if settings.thinks else 0)
        may_think = settings.thinks or api.thinks or "max_tokens" in api.refused
        text = ""
        for limit in long if may_think else short, long:
            (choice,) = api.answer(question.task, "/chat/completions", body | {"max_tokens": limit}, spare)[
                "choices"
            ]
            api.thinks |= finish_of(choice) == "length"
            question.reasoning = reasoning_of(choice)
            text = (choice["message"].get("content") or "").strip()
            if (option := _option_in(text, options)) is not None:
                return option
        shown = api.client.redact(text)
        raise Refused(
            f"the server answered {shown!r:.80} twice, which is no option; it obeys neither logit_bias nor a schema"
        )

    def _choice(self, question: _Question, option: str, means: str, estimates: Json | None = None) -> Choice:
        ranked = sorted((estimates or {}).items(), key=lambda pair: -pair[1])
        return Choice(
            self._members[option],
            {self._members[text]: share for text, share in ranked},
            question.task.stats,
            means=means,
            error_bound=1.0,
            estimated=bool(ranked),
            reasoning=question.reasoning,
        )


def _enum_format(options: list[str]) -> Json:
    properties = {"choice": {"type": "string", "enum": options}}
    schema = {"type": "object", "properties": properties, "required": ["choice"], "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "choice", "strict": True, "schema": schema}}


def _option_in(text: str, options: list[str]) -> str | None:
    """The option that a reply names: bare, as a JSON string, or in the object that was asked for."""
    said: Any = text
    if text not in options:
        with suppress(ValueError, RecursionError):
            said = json.loads(text)
    if isinstance(said, dict):
        said = said.get("choice")
    return str(said) if said in options else None
