"""The engine of a remote model. It finds out the server's kind, and hands each request to that kind's runner."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakSet

from ..engine.base import BaseEngine
from ..engine.choice.chooser import ChoiceMaker
from ..engine.decoding.model_spec import ModelSpec
from ..engine.scheduling.callers import Caller
from ..engine.scheduling.steps import T
from ..engine.scheduling.tasks import Task
from ..errors import Error, InputError, LoadError, RemoteError
from ..options import ChoiceOptions, Options, Prompt, labels
from ..results import Choice, Chunk, Completion, Emit, Score
from ..tokenizer.tokenizer import Tokenizer
from .client import CLOSED, Client, Json, Unreachable
from .findings import Finding
from .hosted.api import HostedApi
from .hosted.dialects import LlamaChatApi, OpenAiApi, TokentreeApi, VllmChatApi
from .hosted.runner import HostedRunner
from .hosted.tokentree import TokentreeRunner
from .self_hosted.llama import LlamaTokenApi
from .self_hosted.protocol import TokenApi
from .self_hosted.runner import SelfHostedRunner
from .self_hosted.vllm import NoTokenizer, VllmTokenApi
from .tasks import RemoteTask, well_formed
from .tokenizers import PROBE, open_tokenizer, route_speller

_MAX_THREADS = 1024
# By the `owned_by` of a model's card: the server's chat API, and its own routes that take token ids.
_CHAT_APIS: dict[str, type[HostedApi]] = {"llamacpp": LlamaChatApi, "vllm": VllmChatApi, "tokentree": TokentreeApi}
_TOKEN_APIS: dict[str, type[TokenApi]] = {"llamacpp": LlamaTokenApi, "vllm": VllmTokenApi}
_ANY_NAME = "llamacpp", "tokentree"  # With one model, these answer to every name.


class RemoteEngine(BaseEngine):
    """Nothing is sent before the first call. Only streams and the `_many` methods need threads of ours."""

    def __init__(self, client: Client, model: str | None, tokenizer: Any, bias_limit: int) -> None:
        super().__init__(client.concurrency)
        self._client = client
        self._model = model
        self._tokenizer = None if tokenizer is None else open_tokenizer(tokenizer)
        self._bias_limit = bias_limit
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="tokentree-remote")
        self._begun: WeakSet[RemoteTask] = WeakSet()
        self._finding = Finding(self._examine, lambda runner: not runner.chat.doubt)
        self._hosted: HostedApi | None = None
        _engines.add(self)

    @property
    def spec(self) -> ModelSpec | None:
        return self._runner().spec

    @property
    def name(self) -> str:
        return self._runner().chat.model

    @property
    def predicts(self) -> bool:
        return self._runner().predicts

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        if not emit:
            return self._runner().generation(prompt, options, None)

        def emit_and_wake(chunk: Chunk) -> bool | None:
            try:
                return emit(chunk)
            except Exception as error:  # It is the caller's own, and must not be taken for the server's fault.
                task.fail(error)
                raise
            finally:
                self.wake()

        task = self._runner().generation(prompt, options, emit_and_wake)
        return task

    def chooser(self, options: object) -> ChoiceMaker:
        members = labels(options, "options")
        chooser_on = cache(lambda runner: runner.chooser(members))

        def make(prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
            if len(members) == 1:
                (only,) = members.values()
                return RemoteTask(lambda task: Choice(only, {only: 1.0}, task.stats, means="none"))
            chooser: ChoiceMaker = chooser_on(self._runner())
            return chooser(prompt, settings)

        return make

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
        return self._runner().scoring(prompt, continuation)

    def tokenize(self, text: str) -> list[int]:
        return self._runner().chat.tokenize(text)

    def finish(self, task: Task[T]) -> T:
        for claimed in self._claim([task]):
            self._perform(claimed)
        return super().finish(task)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for task in self._begun:
                task.fail(Error(CLOSED))
        self._threads.shutdown(wait=False)
        self.wake()
        self._client.close()

    def _advance(self, caller: Caller) -> None:
        try:
            for task in self._claim(caller.tasks):
                with suppress(RuntimeError):  # The model has just been closed, which has failed the task.
                    self._threads.submit(self._perform, task)
            caller.sleep()
        except KeyboardInterrupt:
            for waited_for in caller.tasks:
                waited_for.cancel()
            raise

    def _claim(self, tasks: Sequence[Task[Any]]) -> list[RemoteTask]:
        """Those tasks that nobody has begun."""
        waiting = [task for task in tasks if isinstance(task, RemoteTask) and not task.done]
        with self._lock:
            if claimed := [task for task in waiting if task not in self._begun]:
                self.check_open()
                self._begun.update(claimed)
        return claimed

    def _perform(self, task: RemoteTask) -> None:
        task.perform()
        self.wake()

    def _runner(self) -> SelfHostedRunner | HostedRunner:
        self.check_open()
        with well_formed():
            return self._finding()

    def _examine(self) -> SelfHostedRunner | HostedRunner:
        card, doubt = self._card()
        kind, name = str(card.get("owned_by")), card["id"]
        if (token_api := _TOKEN_APIS.get(kind)) and token_api.serves(card):
            try:
                server = token_api(self._client, card, self._tokenizer)
            except NoTokenizer:
                doubt = "the served model's tokenizer was not found, so pass tokenizer= to connect"
            else:
                self._compare_tokenizers(server.tokenizer, name)
                chat = _CHAT_APIS[kind](self._client, name, server.tokenizer, self._bias_limit)
                chat.lack = "that needs means='logprobs'"
                return SelfHostedRunner(server, chat)
        api = _CHAT_APIS.get(kind, OpenAiApi if self._client.address.is_openai else HostedApi)
        hosted = self._hosted  # It is kept while the server's kind is in doubt, for what it has learned.
        if not hosted or type(hosted) is not api or hosted.model != name:
            hosted = self._hosted = api(self._client, name, self._tokenizer, self._bias_limit)
        hosted.doubt = doubt
        return TokentreeRunner(hosted) if api is TokentreeApi else HostedRunner(hosted)

    def _compare_tokenizers(self, ours: Tokenizer, model: str) -> None:
        theirs, url = route_speller(self._client, model), self._client.name
        if theirs and [token for token, _ in theirs(PROBE)] != ours.native(PROBE, False):
            raise LoadError(f"{url} splits text differently from this tokenizer; pass the served model's own")

    def _card(self) -> tuple[Json, str]:
        """The model's entry in the server's list. Without one, what kept it from being read."""
        doubt = "its /models route does not list this model, so it is taken for a hosted API"
        cards: dict[str, Json] = {}
        try:
            with suppress(LookupError, TypeError):
                cards = {card["id"]: card for card in self._client.get("/models")["data"]}
        except RemoteError as error:  # Some keys and gateways may call a model but not list any.
            if not self._model or isinstance(error, Unreachable):
                raise
            doubt = f"it is taken for a hosted API until its /models route works ({error})"
        for card in cards.values():
            if base := cards.get(card.get("parent") or ""):  # A vLLM adapter has its base's tokenizer and context.
                card.update(root=base.get("root"), max_model_len=base.get("max_model_len"))
            if len(cards) == 1 and (not self._model or card.get("owned_by") in _ANY_NAME):
                return card, ""
            if self._model in (card["id"], *(card.get("aliases") or ())):
                return card, ""
        if not self._model:
            raise InputError(f"name the model; the server has {', '.join(list(cards)[:20]) or 'none'}")
        return {"id": self._model}, doubt


_engines: WeakSet[RemoteEngine] = WeakSet()


def _close_all() -> None:
    for engine in list(_engines):
        engine.close()


# Python waits for an executor's threads before `atexit` runs, so an unread stream would hold up the exit.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
