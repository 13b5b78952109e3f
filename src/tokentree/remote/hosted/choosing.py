"""`choose` on a hosted API: by `logit_bias` where that works, else by a JSON-schema enum."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Lock
from typing import Any

from ...errors import InputError, RemoteError
from ...options import ChoiceOptions, Prompt
from ...results import Choice
from ...text.chat import is_unfinished
from ..client import Json
from ..pool import Call
from ..tokenizers import Speller
from .api import Hosted, Refused, refusal
from .forks import Fork
from .optimistic import Stuck, Walk
from .relay import messages_of

_ENUM = 250  # Past this many values, OpenAI also limits their total length.
_REASONING = 4096  # Tokens that a model may think in before it answers.
Spelling = Callable[[], tuple[Speller | None, Sequence[int]]]


class HostedChooser:
    """One set of options, for any number of prompts. `spelling` gives a speller, if any, and the end tokens."""

    def __init__(self, api: Hosted, members: dict[str, Any], spelling: Spelling, limit: int) -> None:
        self._api = api
        self._members = members
        self._spelling = spelling
        self._limit = limit
        self._lock = Lock()
        self._trie: tuple[Fork | None, dict[int, str]] | None = None

    def work(self, prompt: Prompt, settings: ChoiceOptions, lack: str) -> Callable[[Call], Choice]:
        messages = messages_of(prompt) or [{"role": "user", "content": str(prompt)}]
        if self._api.kind == "tokentree" and settings.means in ("auto", "logprobs"):
            body = {"prompt": prompt} if isinstance(prompt, str) else {"messages": messages}
            return lambda call: self._by_route(call, body | settings.changed() | {"means": "auto"})
        asked = [name for name in settings.changed() if name not in ("means", "prune", "heal", "cache_salt")]
        asked += ["heal='exact'"] * (settings.heal == "exact")
        asked += [f"means={settings.means!r}"] * (settings.means not in ("auto", "bias", "schema"))
        if asked:
            raise InputError(f"choose cannot take {asked[0]} here: {lack}")
        return lambda call: self._choose(call, messages, settings.means)

    def _by_route(self, call: Call, body: Json) -> Choice:
        answer = self._api.client.post("/choose", body | {"options": list(self._members)}, call)
        call.count(**{name: answer["stats"][name] for name in ("prompt_tokens", "cached_tokens")})
        shares = {self._members[text]: share for text, share in answer["probabilities"].items()}
        more = {name: answer[name] for name in ("mass", "unscored", "heal", "error_bound", "estimated")}
        return Choice(self._members[answer["value"]], shares, call.stats, means="logprobs", **more)

    def _choose(self, call: Call, messages: list[Json], means: str) -> Choice:
        api, left = self._api, list(self._members)
        root, endings = (
            self._forks()
            if means == "bias" or (means == "auto" and "logit_bias" not in api.refused)
            else (None, {})
        )
        if means == "bias" and not root:
            raise InputError("means='bias' needs tokens that spell the options; pass tokenizer= to connect")
        if not root:
            return self._choice(call, self._by_schema(call, messages, left), "schema")
        walk = Walk(api, call, messages, root, endings, self._limit)
        try:
            return self._choice(call, walk.run(), "bias", walk.estimates)
        except Refused as error:
            api.refused.add("logit_bias")
            if means == "bias":
                raise RemoteError(f"{error}; leave out means, so that a schema is used") from None
        except Stuck:
            if not walk.continues and walk.at.text and (means == "bias" or "response_format" in api.refused):
                return self._insist(call, walk)
            if means == "bias":
                raise RemoteError(
                    "the replies named no option; leave out means, so that a schema is used"
                ) from None
        try:
            return self._choice(call, self._by_schema(call, messages, list(walk.at.options())), "schema")
        except Refused:
            api.refused.add("response_format")
            if "logit_bias" in api.refused or walk.continues:
                raise
        return self._insist(call, walk)

    def _insist(self, call: Call, walk: Walk) -> Choice:
        """Show the settled text as the assistant's last message, although the server will start a new one."""
        walk.continues = True
        with suppress(Stuck):
            return self._choice(call, walk.run(), "bias")
        raise RemoteError("the replies named no option; list the options in the prompt")

    def _forks(self) -> tuple[Fork | None, dict[int, str]]:
        with self._lock:
            if self._trie is None:
                spell, ends = self._spelling()
                marks = {
                    spelled[-1][0]: mark
                    for mark in ".\n"
                    if spell and (spelled := spell(f"0{mark}"))[-1][1] == mark.encode()
                }
                self._trie = spell and Fork.of(list(self._members), spell), marks | dict.fromkeys(ends, "")
            return self._trie

    def _by_schema(self, call: Call, messages: list[Json], options: list[str]) -> str:
        while len(options) > 1:  # With several groups, their winners meet again.
            groups = (options[at : at + _ENUM] for at in range(0, len(options), _ENUM))
            options = [self._enum(call, messages, group) if group[1:] else group[0] for group in groups]
        return options[0]

    def _enum(self, call: Call, messages: list[Json], options: list[str]) -> str:
        properties = {"choice": {"type": "string", "enum": options}}
        schema = {"type": "object", "properties": properties, "required": ["choice"], "additionalProperties": False}
        body = {
            "messages": messages,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "choice", "strict": True, "schema": schema},
            },
            "temperature": 0,
        }
        if is_unfinished(messages):  # An object cannot go on from the assistant's text, so ask for a new message.
            body["messages"] = [*messages, {"role": "user", "content": "Give the words that come next."}]
        text, room = "", 32 + max(len(json.dumps(option)) for option in options)
        for limit in room + _REASONING * (self._api.thinks or "max_tokens" in self._api.refused), room + _REASONING:
            answer = next(
                self._api.answers(call, "/chat/completions", body | {"max_tokens": limit}, ("temperature",))
            )
            (choice,) = answer["choices"]
            refusal(choice)
            text = (choice["message"].get("content") or "").strip()
            self._api.thinks |= choice.get("finish_reason") == "length"
            said: Any = text
            with suppress(ValueError, RecursionError):
                said = text if text in options else json.loads(text)
            if (said := said.get("choice") if isinstance(said, dict) else said) in options:
                return str(said)
        shown = self._api.client.redact(text)
        raise Refused(
            f"the server answered {shown!r:.80} twice, which is no option; it obeys neither logit_bias nor a schema"
        )

    def _choice(self, call: Call, option: str, means: str, estimates: dict[str, float] | None = None) -> Choice:
        ranked = sorted((estimates or {}).items(), key=lambda pair: -pair[1])
        probabilities = {self._members[text]: share for text, share in ranked}
        return Choice(
            self._members[option], probabilities, call.stats, means=means, error_bound=1.0, estimated=bool(ranked)
        )
