"""The engine of a remote model. It finds out the server's kind, and hands each request to that kind's runner."""

import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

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
from .client import Client, Json, Unreachable, well_formed
from .findings import Finding
from .hosted.api import HostedApi
from .hosted.dialects import LlamaChatApi, OpenAiApi, VllmChatApi
from .hosted.runner import HostedRunner
from .hosted.tokentree import TokentreeApi, TokentreeRunner
from .self_hosted.llama import LlamaTokenApi
from .self_hosted.protocol import TokenApi
from .self_hosted.runner import SelfHostedRunner
from .self_hosted.vllm import NoTokenizer, VllmTokenApi
from .tasks import RemoteTask
from .tokenizers import PROBE, open_tokenizer, route_speller

_MAX_THREADS = 1024
# By the `owned_by` of a model's card: its chat API, the runner for that, and the client for its own routes.
_KINDS: dict[str, tuple[type[HostedApi], type[HostedRunner], type[TokenApi] | None]] = {
    "llamacpp": (LlamaChatApi, HostedRunner, LlamaTokenApi),
    "vllm": (VllmChatApi, HostedRunner, VllmTokenApi),
    "tokentree": (TokentreeApi, TokentreeRunner, None),
}


class RemoteEngine(BaseEngine):
    """Nothing is sent before the first call. Only streams and the `_many` methods need threads of ours."""

    def __init__(self, client: Client, model: str | None, tokenizer: Any, bias_limit: int) -> None:
        super().__init__(client.concurrency)
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="tokentree-remote")
        self._running: set[RemoteTask] = set()
        _engines.add(self)
        self._client = client
        self._model = model
        self._tokenizer: Tokenizer | None = None if tokenizer is None else open_tokenizer(tokenizer)
        self._bias_limit = bias_limit
        self._finding = Finding(self._examine)
        self._hosted: HostedRunner | None = None

    @property
    def spec(self) -> ModelSpec | None:
        return self._server().spec

    @property
    def name(self) -> str:
        return self._server().name

    @property
    def predicts(self) -> bool:
        return self._server().predicts

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        return self._server().generation(prompt, options, self._waking(emit))

    def chooser(self, options: object) -> ChoiceMaker:
        members = labels(options, "options")
        chooser_on = cache(lambda server: server.chooser(members))

        def make(prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
            if len(members) == 1:
                (only,) = members.values()
                return RemoteTask(lambda task: Choice(only, {only: 1.0}, task.stats, means="none"))
            chooser: ChoiceMaker = chooser_on(self._server())
            return chooser(prompt, settings)

        return make

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
        return self._server().scoring(prompt, continuation)

    def tokenize(self, text: str) -> list[int]:
        return self._server().tokenize(text)

    def finish(self, task: Task[T]) -> T:
        for work in self._claim([task]):
            work()
        return super().finish(task)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for task in self._running:
                task.fail(Error("the model is closed; connect again"))
        self._threads.shutdown(wait=False)
        self.wake()
        self._client.close()

    def _advance(self, caller: Caller) -> None:
        try:
            for work in self._claim(caller.tasks):
                with suppress(RuntimeError):  # The model has just been closed, which has failed the task.
                    self._threads.submit(work)
            caller.sleep()
        except KeyboardInterrupt:
            for task in caller.tasks:
                task.cancel()
            raise

    def _claim(self, tasks: Sequence[Task[Any]]) -> list[Callable[[], None]]:
        """The work of those tasks that nobody has begun."""
        claimed: list[Callable[[], None]] = []
        with self._lock:
            for task in tasks:
                if isinstance(task, RemoteTask) and task.work and not task.done:
                    self.check_open()
                    claimed.append(partial(self._perform, task, task.work))
                    task.work = None
                    self._running.add(task)
        return claimed

    def _perform(self, task: RemoteTask, work: Callable[[RemoteTask], Any]) -> None:
        task.perform(work)
        with self._lock:
            self._running.discard(task)
        self.wake()

    def _waking(self, emit: Emit | None) -> Emit | None:
        """`emit`, followed by waking whoever waits for its chunks."""
        if not emit:
            return None

        def emit_and_wake(chunk: Chunk) -> bool | None:
            enough = emit(chunk)
            self.wake()
            return enough

        return emit_and_wake

    def _server(self) -> SelfHostedRunner | HostedRunner:
        self.check_open()
        with well_formed():
            return self._finding()

    def _examine(self) -> tuple[SelfHostedRunner | HostedRunner, bool]:
        """The server's runner, and whether that is final."""
        card, trouble = self._card()
        generic = OpenAiApi if self._client.address.is_openai else HostedApi
        api, runner, token_api = _KINDS.get(str(card.get("owned_by")), (generic, HostedRunner, None))
        hosted = self._hosted  # It is kept while the server's kind is in doubt, for what it has learned.
        if not hosted or type(hosted.api) is not api or hosted.name != card["id"]:
            hosted = self._hosted = runner(api(self._client, card["id"]), self._tokenizer, self._bias_limit)
        if not token_api or not token_api.serves(card):
            hosted.lack = trouble or HostedRunner.lack
            return hosted, not trouble
        try:
            client = token_api.open(self._client, card, self._tokenizer)
        except NoTokenizer:
            hosted.lack = "the served model's tokenizer was not found, so pass tokenizer= to connect"
            return hosted, False
        self._compare_tokenizers(client, card["id"])
        chat = runner(hosted.api, client.tokenizer, self._bias_limit)
        chat.lack = "that needs means='logprobs'"
        return SelfHostedRunner(client, chat), True

    def _compare_tokenizers(self, client: TokenApi, model: str) -> None:
        theirs = route_speller(self._client, model)
        if theirs and [token for token, _ in theirs(PROBE)] != client.tokenizer.native(PROBE, False):
            raise LoadError(
                f"{client.name} splits text differently from this tokenizer; pass the served model's own"
            )

    def _card(self) -> tuple[Json, str]:
        """The model's entry in the server's list. Without one, what kept it from being read."""
        trouble = "its /models route does not list this model, so it is taken for a hosted API"
        cards: dict[str, Json] = {}
        try:
            cards = {card["id"]: card for card in self._client.get("/models")["data"]}
        except RemoteError as error:  # Some keys and gateways may call a model but not list any.
            if not self._model or isinstance(error, Unreachable):
                raise
            trouble = f"it is taken for a hosted API until its /models route works ({error})"
        except (LookupError, TypeError):
            pass
        for card in cards.values():  # An adapter on vLLM has its base model's tokenizer and context.
            if base := cards.get(card.get("parent") or ""):
                card.update(root=base.get("root"), max_model_len=base.get("max_model_len"))
        if len(cards) == 1:
            (only,) = cards.values()
            kind = _KINDS.get(str(only.get("owned_by")))
            if not self._model or (kind and kind[0].takes_any_name):
                return only, ""
        if not self._model:
            raise InputError(f"name the model; the server has {', '.join(list(cards)[:20]) or 'none'}")
        for card in cards.values():
            if self._model == card["id"] or self._model in (card.get("aliases") or ()):
                return card, ""
        return {"id": self._model}, trouble


_engines: "weakref.WeakSet[RemoteEngine]" = weakref.WeakSet()


def _close_all() -> None:
    for engine in list(_engines):
        engine.close()


# Python waits for an executor's threads before `atexit` runs, so an unread stream would hold up the exit.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
