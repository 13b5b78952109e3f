"""Finds out what kind a server is, and hands each request to that kind's runner."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ..choice.chooser import ChoiceMaker
from ..decoding.engine import Engine
from ..errors import InputError, LoadError, RemoteError
from ..options import ChoiceOptions, Options, Prompt, labels
from ..results import Choice, Completion, Emit, Score
from ..scheduling.tasks import Task
from ..text.tokenizer import Tokenizer
from .client import Client, Json, Unreachable, well_formed
from .driver import RemoteDriver, RemoteTask
from .engines.llama import LlamaClient
from .engines.protocol import EngineClient
from .engines.runner import EngineRunner
from .engines.vllm import NoTokenizer, VllmClient
from .findings import Finding
from .hosted.api import HostedApi
from .hosted.dialects import LlamaChatApi, OpenAiApi, VllmChatApi
from .hosted.runner import HostedRunner
from .hosted.tokentree import TokentreeApi, TokentreeRunner
from .tokenizers import PROBE, open_tokenizer, route_speller

# By the `owned_by` of a model's card: its chat API, the runner for that, and the client for its own routes.
_KINDS: dict[str, tuple[type[HostedApi], type[HostedRunner], type[EngineClient] | None]] = {
    "llamacpp": (LlamaChatApi, HostedRunner, LlamaClient),
    "vllm": (VllmChatApi, HostedRunner, VllmClient),
    "tokentree": (TokentreeApi, TokentreeRunner, None),
}


class RemoteRunner:
    """Implements `Runner`. Nothing is sent before the first call."""

    def __init__(self, client: Client, model: str | None, tokenizer: Any, bias_limit: int) -> None:
        self.driver = RemoteDriver(client.concurrency)
        self._client = client
        self._model = model
        self._tokenizer: Tokenizer | None = None if tokenizer is None else open_tokenizer(tokenizer)
        self._bias_limit = bias_limit
        self._finding = Finding(self._examine)
        self._hosted: HostedRunner | None = None

    @property
    def engine(self) -> Engine | None:
        return self._server().engine

    @property
    def name(self) -> str:
        return self._server().name

    @property
    def predicts(self) -> bool:
        return self._server().predicts

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        return self._server().generation(prompt, options, self.driver.waking(emit))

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

    def close(self) -> None:
        self.driver.close()
        self._client.close()

    def _server(self) -> EngineRunner | HostedRunner:
        self.driver.check_open()
        with well_formed():
            return self._finding()

    def _examine(self) -> tuple[EngineRunner | HostedRunner, bool]:
        """The server's runner, and whether that is final."""
        card, trouble = self._card()
        generic = OpenAiApi if self._client.address.is_openai else HostedApi
        api, runner, engine = _KINDS.get(str(card.get("owned_by")), (generic, HostedRunner, None))
        hosted = self._hosted  # It is kept while the server's kind is in doubt, for what it has learned.
        if not hosted or type(hosted.api) is not api or hosted.name != card["id"]:
            hosted = self._hosted = runner(api(self._client, card["id"]), self._tokenizer, self._bias_limit)
        if not engine or not engine.serves(card):
            hosted.lack = trouble or HostedRunner.lack
            return hosted, not trouble
        try:
            client = engine.open(self._client, card, self._tokenizer)
        except NoTokenizer:
            hosted.lack = "the served model's tokenizer was not found, so pass tokenizer= to connect"
            return hosted, False
        self._compare_tokenizers(client, card["id"])
        chat = runner(hosted.api, client.tokenizer, self._bias_limit)
        chat.lack = "that needs means='logprobs'"
        return EngineRunner(client, chat), True

    def _compare_tokenizers(self, client: EngineClient, model: str) -> None:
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
