"""`choose` on a hosted API: by `logit_bias` where that works, else by a JSON-schema enum."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...chat.messages import is_unfinished
from ...errors import InputError, RemoteError
from ...options import ChoiceOptions, Prompt
from ...results import Choice
from ..client import Json
from ..findings import Finding
from ..tasks import RemoteTask
from .api import HostedApi, Refused, finish_of, reasoning_of
from .forks import Fork
from .optimistic import Endings, Stuck, Walk
from .relay import REASONING_ROOM, messages_of

_ENUM = 250  # Past this many values, OpenAI also limits their total length.
_TAKEN = "means", "prune", "heal", "cache_salt", "think"
_UNPIN = "leave out means, so that a schema is used"


class HostedChooser:
    """One set of options, for any number of prompts."""

    def __init__(self, api: HostedApi, members: dict[str, Any]) -> None:
        self._api = api
        self._members = members
        self._trie = Finding(self._find_trie)

    def task(self, prompt: Prompt, settings: ChoiceOptions) -> RemoteTask:
        return RemoteTask(self.work(prompt, settings), settings.cache_salt)

    def work(self, prompt: Prompt, settings: ChoiceOptions) -> Callable[[RemoteTask], Choice]:
        api, means = self._api, settings.means
        messages = messages_of(prompt) or [{"role": "user", "content": str(prompt)}]
        cases = {
            "heal='exact'": settings.heal == "exact",
            f"means={means!r}": means not in ("auto", "bias", "schema"),
        }
        api.check(settings, _TAKEN, cases, " in choose")
        if settings.thinks and means == "bias":
            raise InputError("means='bias' would mask the reasoning too; leave out means or think")
        thinking = api.thinking(settings.think) or api.answering

        def choose(task: RemoteTask) -> Choice:
            question = _Question(api, task, self._members, messages, settings, thinking)
            unasked = means == "auto" and not settings.thinks
            tries_bias = means == "bias" or (unasked and "logit_bias" not in api.refused and api.bias.due())
            if tries_bias and (trie := self._trie()):
                return question.by_bias(Walk(api, task, messages, thinking, *trie))
            if means == "bias":
                raise InputError("means='bias' needs tokens that spell the options; pass tokenizer= to connect")
            return question.by_schema(list(self._members))

        return choose

    def _find_trie(self) -> tuple[Fork, Endings] | None:
        """The options' trie, and the tokens that may follow an option."""
        if not (spell := self._api.speller()):
            return None
        lasts = {mark: spell(f"0{mark}")[-1] for mark in ".\n"}
        endings = {token: mark for mark, (token, data) in lasts.items() if data == mark.encode()}
        if tokenizer := self._api.tokenizer():
            endings |= dict.fromkeys(tokenizer.vocabulary.ends, "")
        root = Fork.of(list(self._members), spell)
        return (root, endings) if root else None


@dataclass
class _Question:
    """One prompt, and what is learned while it is answered."""

    api: HostedApi
    task: RemoteTask
    members: dict[str, Any]
    messages: list[Json]
    settings: ChoiceOptions
    thinking: Json
    """The fields that switch reasoning on or off."""
    reasoning: str = ""

    def by_bias(self, walk: Walk) -> Choice:
        """Where the walk fails, a schema decides among the options that it has left."""
        pinned = self.settings.means == "bias"
        try:
            return self._choice(walk.run(), "bias", walk.estimates)
        except Refused as error:
            may_insist = False
            if error.status:
                self.api.refused.add("logit_bias")
            if pinned:
                raise RemoteError(f"{error}; {_UNPIN}") from None
        except Stuck:
            may_insist = not walk.continues
            if may_insist and walk.at.text and (pinned or "response_format" in self.api.refused):
                return self._insist(walk)
            if pinned:
                raise RemoteError(f"the replies named no option; {_UNPIN}") from None
        try:
            return self.by_schema(list(walk.at.options()))
        except Refused as error:
            if error.status:
                self.api.refused.add("response_format")
            if not may_insist:
                raise
        return self._insist(walk)

    def by_schema(self, options: list[str]) -> Choice:
        while len(options) > 1:  # With several groups, their winners meet again.
            groups = (options[at : at + _ENUM] for at in range(0, len(options), _ENUM))
            options = [self._enum(group) if len(group) > 1 else group[0] for group in groups]
        return self._choice(options[0], "schema", {})

    def _insist(self, walk: Walk) -> Choice:
        """Show the settled text as the assistant's last message, although the server will start a new one."""
        walk.continues = True
        with suppress(Stuck):
            return self._choice(walk.run(), "bias", {})
        raise RemoteError("the replies named no option; list the options in the prompt")

    def _enum(self, options: list[str]) -> str:
        api, settings, messages = self.api, self.settings, self.messages
        if is_unfinished(messages):  # An object cannot go on from the assistant's text, so ask for a new message.
            messages = [*messages, {"role": "user", "content": "Give the words that come next."}]
        body = {"messages": messages, "response_format": _enum_format(options), "temperature": 0, **self.thinking}
        spare = ["temperature"] if settings.thinks else ["temperature", "reasoning_effort"]
        short = 32 + max(len(json.dumps(option)) for option in options)
        long = short + max(REASONING_ROOM, settings.think if settings.thinks else 0)
        may_think = settings.thinks or api.thinks or "max_tokens" in api.refused
        for limit in long if may_think else short, long:
            choice = api.choice(self.task, body | {"max_tokens": limit}, spare)
            api.thinks |= finish_of(choice) == "length"
            self.reasoning = reasoning_of(choice)
            text = (choice["message"].get("content") or "").strip()
            if (option := _option_in(text, options)) is not None:
                return option
        shown = api.client.redact(text)
        raise Refused(
            f"the server answered {shown!r:.80} twice, which is no option; it obeys neither logit_bias nor a schema"
        )

    def _choice(self, option: str, means: str, estimates: dict[str, float]) -> Choice:
        ranked = sorted(estimates.items(), key=lambda pair: -pair[1])
        return Choice(
            self.members[option],
            {self.members[text]: share for text, share in ranked},
            self.task.stats,
            means=means,
            error_bound=1.0,
            estimated=bool(ranked),
            reasoning=self.reasoning,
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
