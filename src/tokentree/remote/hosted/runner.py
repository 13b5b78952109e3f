"""Requests as tasks on a hosted API."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...engine.choice.chooser import ChoiceMaker
from ...errors import InputError
from ...options import ChoiceOptions, Options, Prompt, labels
from ...results import Chunk, Completion, Emit
from ..tasks import RemoteTask
from .api import HostedApi
from .choosing import HostedChooser
from .relay import Relay

_BESIDE_CHOICES = "choices", "means", "max_tokens", "seed", "lookup", "heal", "cache_salt", "think"


@dataclass(frozen=True)
class HostedRunner:
    chat: HostedApi
    spec = None
    predicts = True

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> RemoteTask:
        if options.choices is not None:
            return self._among_choices(prompt, options, emit)
        return RemoteTask(Relay(self.chat, prompt, options, emit).run, options.cache_salt)

    def chooser(self, members: dict[str, Any]) -> ChoiceMaker:
        return HostedChooser(self.chat, members).task

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> RemoteTask:
        raise InputError(f"this server cannot score a text: {self.chat.doubt or self.chat.lack}")

    def _among_choices(self, prompt: Prompt, options: Options, emit: Emit | None) -> RemoteTask:
        """`generate(choices=...)`, which is a `choose` here."""
        texts = labels(options.choices, "choices")
        cases = {
            "heal": options.heal not in ("auto", "off"),
            "so low a max_tokens": options.max_tokens * 4 < max(map(len, texts)),
        }
        self.chat.check(options, _BESIDE_CHOICES, cases, " beside choices")
        settings = ChoiceOptions.parse({"means": options.means, "think": options.think})
        choose = HostedChooser(self.chat, {text: text for text in texts}).work(prompt, settings)

        def work(task: RemoteTask) -> Completion:
            choice = choose(task)
            if emit and choice.reasoning:
                emit(Chunk(choice.reasoning, "model", kind="reasoning"))
            if emit:
                emit(Chunk(choice.value, "model"))
            result = Completion(choice.value, [], "stop", task.stats, means=choice.means, _read=texts.__getitem__)
            result = replace(result, reasoning=choice.reasoning)
            return replace(result, alternatives=[result])

        return RemoteTask(work, options.cache_salt)
