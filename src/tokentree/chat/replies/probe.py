"""Renders made-up replies through a model's template, to see how it writes them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...errors import InputError
from ...tokenizer.tokenizer import Tokenizer
from ..sandbox import render
from .formats import units

QUESTION, REASONING, ANSWER, DESCRIPTION = "ProbeQuestion", "ProbeReasoning", "ProbeAnswer", "ProbeDescription"
NAMES = "probe_one", "probe_two"
IDS = "probeid0a", "probeid0b"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": DESCRIPTION,
            "parameters": {
                "type": "object",
                "properties": {"probe_a": {"type": "string", "description": "A."}},
                "required": [],
            },
        },
    }
    for name in NAMES
]


@dataclass(frozen=True)
class TemplateProbe:
    template: str
    roles: tuple[tuple[str, str], ...]
    ends: tuple[str, ...]
    """The names of the tokens that end a reply."""

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "TemplateProbe":
        vocabulary = tokenizer.vocabulary
        ends = tuple(name for name, token in vocabulary.specials.items() if name and token in vocabulary.ends)
        return cls(tokenizer.template or "", tuple(tokenizer.roles.items()), ends)

    def whole(self, messages: list[dict[str, Any]], variables: Mapping[str, Any]) -> str:
        """A question and these messages, or nothing if the template refuses them."""
        chat = [{"role": "user", "content": QUESTION}, *messages]
        settings = {**dict(self.roles), "add_generation_prompt": chat[-1]["role"] != "assistant", **variables}
        try:
            return render(self.template, {**settings, "messages": chat})
        except InputError:
            return ""

    def prompt(self, variables: Mapping[str, Any]) -> str:
        """What follows the question when the model is to reply."""
        return self.whole([], variables).rpartition(QUESTION)[2]

    def reply(self, variables: Mapping[str, Any], **fields: Any) -> str:
        """What follows the question when a reply has these fields."""
        return self.whole([{"role": "assistant", "content": "", **fields}], variables).rpartition(QUESTION)[2]

    def before_end(self, text: str) -> str:
        return re.split("|".join(map(re.escape, self.ends)) or "(?!)", text, maxsplit=1)[0]


@lru_cache(maxsize=64)
def takes_late_system(probe: TemplateProbe) -> bool:
    """Whether a system message after the user's is written, and in its place."""
    late = {"role": "system", "content": DESCRIPTION}
    reply = {"role": "assistant", "content": ANSWER}
    more = {"role": "user", "content": ANSWER}
    return all(
        DESCRIPTION in probe.whole(chat, {}).partition(QUESTION)[2]
        for chat in ([late], [reply, late, more], [late, reply, more])
    )


def call(number: int, arguments: Any, identifier: str = "") -> dict[str, Any]:
    function = {"name": NAMES[number], "arguments": arguments}
    return {"id": identifier or IDS[number], "type": "function", "function": function}


def shared_start(first: str, second: str) -> str:
    return "".join(os.path.commonprefix([units(first), units(second)]))  # noqa: RUF071


def after_shared(text: str, other: str) -> str:
    return text[len(shared_start(text, other)) :]


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
