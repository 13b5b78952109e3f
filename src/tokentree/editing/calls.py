"""The model calls of one edit: their shared options, their cost and their progress."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, Protocol

from ..errors import InputError
from ..options import Request
from ..results import Choice, Completion, Stats
from ..text.chat import encode_chat
from ..text.tokenizer import Tokenizer

Messages = list[dict[str, str]]
OnProgress = Callable[[str, float], None]
"""Takes what is being done, and how much of that step is done, from 0 to 1."""

_FOR_CHOOSE = "think", "template_args", "cache_salt", "deterministic"
_PROBE = "probe"


class LanguageModel(Protocol):
    """What editing needs of `Model`."""

    @property
    def context(self) -> int | None: ...
    @property
    def tokenizer(self) -> Tokenizer | None: ...
    @property
    def predicts(self) -> bool: ...
    def stream(self, *arguments: Any, **options: Any) -> Any: ...
    def generate_many(self, *arguments: Any, **options: Any) -> Iterator[Any]: ...
    def choose_many(self, *arguments: Any, **options: Any) -> Iterator[Any]: ...


class Calls:
    def __init__(self, model: LanguageModel, options: Mapping[str, Any], on_progress: OnProgress | None) -> None:
        self.model = model
        self.tokenizer = model.tokenizer
        """Without one the model is a hosted one, whose answer cannot be begun for it."""
        self.options = options
        self.stats = Stats()
        self._on_progress = on_progress

    def count(self, text: str) -> int:
        """How many tokens `text` takes, or at most takes."""
        data = text.encode()
        return len(self.tokenizer.continuation(data, lossy=True)) if self.tokenizer else len(data)

    def messages(self, system: str, request: str, begun: str) -> Messages:
        if not self.tokenizer:
            return [{"role": "system", "content": system}, {"role": "user", "content": request}]
        return chat(system, request, begun, system_role=self._system_role)

    def generate(self, steps: Sequence[str], requests: Sequence[Request], size: int) -> list[Completion]:
        """Run the requests in shared passes. `steps` says what each does, and `size` how much they should write."""
        if len(requests) == 1:
            return [self._stream(steps[0], requests[0], size)]
        results, completions = [], self.model.generate_many(requests)
        for done, step in enumerate(steps):
            self.report(step, done / len(steps))
            results.append(next(completions))
            self._add(results[-1].stats)
        return results

    def choose(self, step: str, prompts: Sequence[Messages], options: Sequence[str], **more: Any) -> list[Choice]:
        settings = {name: self.options[name] for name in _FOR_CHOOSE if name in self.options} | more
        results, choices = [], self.model.choose_many([Request(one, **settings) for one in prompts], options)
        for done in range(len(prompts)):
            self.report(step, done / len(prompts))
            results.append(next(choices))
            self._add(results[-1].stats)
        return results

    def report(self, step: str, done: float) -> None:
        if self._on_progress:
            self._on_progress(step, min(done, 1.0))

    def _stream(self, step: str, request: Request, size: int) -> Completion:
        """Reading the prompt counts as the first half of the step, and writing as the second."""
        self.report(step, 0.0)
        with self.model.stream(request.prompt, **request.options) as stream:
            if self._on_progress:
                stream.on_prefill(lambda done, total: self.report(step, done / max(total, 1) / 2))
                written = 0
                for chunk in stream:
                    written += len(chunk.text)
                    self.report(step, (1 + written / max(size, 1)) / 2)
            result: Completion[Any] = stream.result
        self._add(result.stats)
        return result

    def _add(self, stats: Stats) -> None:
        for one in fields(Stats):
            setattr(self.stats, one.name, getattr(self.stats, one.name) + getattr(stats, one.name))

    @cached_property
    def _system_role(self) -> bool:
        """Some templates refuse a system message, and some drop it when the last message is the assistant's."""
        assert self.tokenizer
        try:
            tokens = encode_chat(self.tokenizer, chat(_PROBE, "a", "a"), {})
        except InputError:
            return False
        return _PROBE.encode() in self.tokenizer.vocabulary.spell(tokens)


def chat(system: str, request: str, begun: str, *, system_role: bool = True) -> Messages:
    """A request, and the start of its answer."""
    answer = {"role": "assistant", "content": begun}
    if not system_role:
        return [{"role": "user", "content": f"{system}\n\n{request}"}, answer]
    return [{"role": "system", "content": system}, {"role": "user", "content": request}, answer]
