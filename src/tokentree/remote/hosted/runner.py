"""Requests as tasks on a hosted API."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...engine.choice.chooser import ChoiceMaker
from ...engine.scheduling.tasks import Task
from ...errors import InputError, LoadError
from ...options import ChoiceOptions, Options, Prompt, labels
from ...results import Choice, Chunk, Completion, Emit, Score
from ...tokenizer.tokenizer import Tokenizer
from ..client import well_formed
from ..findings import Finding
from ..tasks import RemoteTask
from ..tokenizers import Speller, open_tokenizer, route_speller, speller_of, tiktoken_name
from .api import HostedApi
from .choosing import HostedChooser
from .relay import Relay


def remote_task(work: Callable[[RemoteTask], Any], cache_salt: str) -> RemoteTask:
    """A task in which a malformed answer is a `RemoteError`."""
    return RemoteTask(well_formed()(work), cache_salt)


class HostedRunner:
    spec = None
    predicts = True
    lack = "that needs a local model, vLLM or llama-server"
    """Why the server offers no more than it does, for error messages."""

    def __init__(self, api: HostedApi, tokenizer: Tokenizer | None, bias_limit: int) -> None:
        self.api = api
        self.name = api.model
        self._given = tokenizer
        self._bias_limit = bias_limit
        self._tokenizer = Finding(self._find_tokenizer)
        self._spelling = Finding(self._find_spelling)

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        if options.choices is not None:
            return self._among_choices(prompt, options, emit)
        relay = Relay(self.api, prompt, options, self.lack)

        def work(task: RemoteTask) -> Completion:
            return relay.run(task, emit, self._tokenizer() if relay.may_heal else None, self._bias_limit)

        return remote_task(work, options.cache_salt)

    def chooser(self, members: dict[str, Any]) -> ChoiceMaker:
        chooser = HostedChooser(self.api, members, self._spelling, self._bias_limit)

        def make(prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
            return remote_task(chooser.work(prompt, settings, self.lack), settings.cache_salt)

        return make

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
        raise InputError(f"this server cannot score a text: {self.lack}")

    def tokenize(self, text: str) -> list[int]:
        if tokenizer := self._tokenizer():
            return tokenizer.encode(text)
        spell, _ = self._spelling()
        if not spell:
            raise InputError("this server does not tokenize; pass tokenizer= to connect")
        return [token for token, _ in spell(text)]

    def _among_choices(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        """`generate(choices=...)`, which is a `choose` here."""
        texts = labels(options.choices, "choices")
        harmless = "choices", "means", "max_tokens", "seed", "lookup", "heal", "cache_salt", "think"
        beside = [name for name in options.changed() if name not in harmless]
        if options.heal not in ("auto", "off"):
            beside.append("heal")
        if options.max_tokens * 4 < max(map(len, texts)):
            beside.append("so low a max_tokens")
        if beside:
            raise InputError(f"this server cannot take {beside[0]} beside choices: {self.lack}")
        chooser = HostedChooser(self.api, {text: text for text in texts}, self._spelling, self._bias_limit)
        choose = chooser.work(
            prompt, ChoiceOptions.parse({"means": options.means, "think": options.think}), self.lack
        )

        def work(task: RemoteTask) -> Completion:
            choice = choose(task)
            if emit and choice.reasoning:
                emit(Chunk(choice.reasoning, "model", kind="reasoning"))
            if emit:
                emit(Chunk(choice.value, "model"))
            result = Completion(choice.value, [], "stop", task.stats, means=choice.means, _read=texts.__getitem__)
            result = replace(result, reasoning=choice.reasoning)
            return replace(result, alternatives=[result])

        return remote_task(work, options.cache_salt)

    def _find_tokenizer(self) -> tuple[Tokenizer | None, bool]:
        if self._given or not (name := tiktoken_name(self.name)):
            return self._given, True
        with suppress(LoadError):  # tiktoken downloads its tables. Without them other means remain.
            return open_tokenizer(name), True
        return None, False

    def _find_spelling(self) -> tuple[tuple[Speller | None, Sequence[int]], bool]:
        """A speller, if there is any, and the end tokens."""
        if tokenizer := self._tokenizer():
            return (speller_of(tokenizer), sorted(tokenizer.vocabulary.ends)), True
        spell = route_speller(self.api.client, self.name)
        return (spell, ()), spell is not None
