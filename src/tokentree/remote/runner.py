"""Finds out what a server is, and gives each request the best means that it has."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from threading import RLock
from typing import Any

from ..choice.chooser import ChoiceMaker, Chooser
from ..choice.scoring import scoring
from ..decoding.engine import Engine
from ..decoding.generation import generation
from ..decoding.plan import Plan
from ..errors import InputError, LoadError, RemoteError
from ..options import ChoiceOptions, Options, Prompt, labels
from ..results import Choice, Chunk, Completion, Emit, Score
from ..scheduling.tasks import Task
from ..text.tokenizer import Tokenizer
from .client import Client, Json, Unreachable, well_formed
from .engines.llama import Llama
from .engines.protocol import Server
from .engines.steering import Steering
from .engines.vllm import Vllm
from .hosted.api import Hosted
from .hosted.choosing import HostedChooser
from .hosted.relay import Relay
from .pool import Call, Pool
from .tokenizers import PROBE, Speller, open_tokenizer, route_speller, speller_of, tiktoken_name


@dataclass
class _Found:
    api: Hosted
    tokenizer: Tokenizer | None
    lack: str = "that needs a local model, vLLM or llama-server"
    """Why there is no `server`."""
    server: Server | None = None
    engine: Engine | None = field(init=False)

    def __post_init__(self) -> None:
        self.engine = Engine(self.server, self.server.tokenizer) if self.server else None


class RemoteRunner:
    """Implements `Runner`."""

    def __init__(self, client: Client, model: str | None, tokenizer: Any, bias_limit: int) -> None:
        self.driver = Pool(client.concurrency)
        self._client = client
        self._model = model
        self._given = None if tokenizer is None else open_tokenizer(tokenizer)
        self._bias_limit = bias_limit
        self._lock = RLock()
        self._known: _Found | None = None
        self._words = cache(self._find_words)
        self._spelling = cache(self._find_spelling)

    @property
    def engine(self) -> Engine | None:
        return self._found().engine

    @property
    def name(self) -> str:
        return self._found().api.model

    @property
    def predicts(self) -> bool:
        return not self._found().server

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        found, emit = self._found(), emit and self.driver.waking(emit)
        if not found.server or not found.engine:
            return self._relay(found, prompt, options, emit)
        server, options = found.server, _for_engine(found.server, options)
        plan = Plan.of(found.engine, prompt, options)
        if options.beams or options.means == "logprobs":
            count = max((options.beams or 1) + len(plan.rules.ends), options.logprobs or 0)
            return _call(partial(_scored, server, generation(found.engine, plan, emit), count))
        unhealed = len(plan.opening.roots) == 1 and not plan.opening.roots[0][1]
        alone = not (
            options.constraints
            or options.banned
            or options.banned_tokens
            or (plan.format and (options.stop or options.scored))
        )
        native = (
            server.constraint(plan.format)
            if plan.format and unhealed and alone and options.means != "steered"
            else None
        )
        if options.means == "native" and (not alone or (plan.format and not native)):
            raise InputError(
                f"{server.name} cannot enforce this itself; leave out means, or healing, bans, stop and logprobs"
            )

        def work(call: Call) -> Completion:
            try:
                return Steering(server, plan, native, emit, call).run()
            except RemoteError as error:  # Its grammar engine may lack something. That shows before any text.
                if (
                    not native
                    or options.means != "auto"
                    or error.status not in (400, 500)
                    or call.stats.prefill_seconds
                ):
                    raise
            return Steering(server, plan, None, emit, call).run()

        return _call(work)

    def chooser(self, options: object) -> ChoiceMaker:
        members = labels(options, "options")
        exact = cache(lambda engine: Chooser(engine, list(members.values())))
        hosted = cache(lambda api: HostedChooser(api, members, self._spelling, self._bias_limit))

        def make(prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
            if len(members) == 1:
                (only,) = members.values()
                return _call(lambda call: Choice(only, {only: 1.0}, call.stats, means="none"))
            found = self._found()
            if found.server and found.server.branches and settings.means in ("auto", "logprobs"):
                if settings.deterministic:
                    raise InputError("deterministic cannot govern a server's batches; leave it out")
                return _call(partial(_scored, found.server, exact(found.engine).task(prompt, settings), 1))
            lack = "that needs means='logprobs'" if found.server else found.lack
            return _call(hosted(found.api).work(prompt, settings, lack))

        return make

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
        found = self._found()
        if not found.server or not found.engine:
            raise InputError(f"this server cannot score a text: {found.lack}")
        return _call(partial(_scored, found.server, scoring(found.engine, prompt, continuation), 1))

    def tokenize(self, text: str) -> list[int]:
        if tokenizer := self._words():
            return tokenizer.encode(text)
        if spell := self._spelling()[0]:
            return [token for token, _ in spell(text)]
        raise InputError("this server does not tokenize; pass tokenizer= to connect")

    def close(self) -> None:
        self.driver.close()
        self._client.close()

    def _relay(self, found: _Found, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        if options.choices is not None and found.api.kind != "tokentree":
            texts = labels(options.choices, "choices")
            beside = options.changed().keys() - {"choices", "means", "max_tokens", "seed", "lookup", "heal"}
            beside |= {"heal"} if options.heal not in ("auto", "off") else set()
            beside |= {"so low a max_tokens"} if options.max_tokens * 4 < max(map(len, texts)) else set()
            for name in beside:
                raise InputError(f"this server cannot take {name} beside choices: {found.lack}")
            choose = HostedChooser(found.api, {text: text for text in texts}, self._spelling, self._bias_limit)
            work = choose.work(prompt, ChoiceOptions(means=options.means), found.lack)

            def chosen(call: Call) -> Completion:
                choice = work(call)
                if emit:
                    emit(Chunk(choice.value, "model"))
                result = Completion(
                    choice.value, [], "stop", call.stats, means=choice.means, _read=texts.__getitem__
                )
                return replace(result, alternatives=[result])

            return _call(chosen)
        relay = Relay(found.api, prompt, options, found.lack)
        heals = isinstance(prompt, str) and options.heal != "off"
        return _call(lambda call: relay.run(call, emit, self._words() if heals else None, self._bias_limit))

    def _find_words(self) -> Tokenizer | None:
        found = self._found()
        if found.server or found.tokenizer:
            return found.server.tokenizer if found.server else found.tokenizer
        with suppress(LoadError):  # tiktoken downloads its tables. Without them other means remain.
            return open_tokenizer(name) if (name := tiktoken_name(found.api.model)) else None
        return None

    def _find_spelling(self) -> tuple[Speller | None, Sequence[int]]:
        if tokenizer := self._words():
            return speller_of(tokenizer), sorted(tokenizer.vocabulary.ends)
        return route_speller(self._client, self._found().api.model), ()

    def _found(self) -> _Found:
        with self._lock, well_formed():
            self.driver.check_open()
            self._known = self._known or self._examine()
            return self._known

    def _examine(self) -> _Found:
        client, card = self._client, self._card()
        api = Hosted(client, card["id"], str(card.get("owned_by")))
        if api.kind == "llamacpp" and card.get("meta"):
            server: Server = Llama(client, card, self._given)
        elif api.kind == "vllm" and card.get("max_model_len"):
            try:
                server = Vllm(client, card, self._given or open_tokenizer(card.get("root") or card["id"]))
            except LoadError:
                return _Found(
                    api, None, "the served model's tokenizer was not found, so pass tokenizer= to connect"
                )
        else:
            return _Found(api, self._given)
        theirs = route_speller(client, api.model)
        if theirs and [token for token, _ in theirs(PROBE)] != server.tokenizer.native(PROBE, False):
            raise LoadError(
                f"{server.name} splits text differently from this tokenizer; pass the served model's own"
            )
        return _Found(api, None, server=server)

    def _card(self) -> Json:
        """The model's entry in the server's list, which tells an engine from a hosted API."""
        try:
            cards: dict[str, Json] = {card["id"]: card for card in self._client.get("/models")["data"]}
        except RemoteError as error:  # Some keys and gateways may call a model but not list any.
            if not self._model or isinstance(error, Unreachable):
                raise
            cards = {}
        except (LookupError, TypeError):
            cards = {}
        for card in cards.values():  # An adapter on vLLM has its base model's tokenizer and context.
            if base := cards.get(card.get("parent") or ""):
                card.update(root=base.get("root"), max_model_len=base.get("max_model_len"))
        only = next(iter(cards.values())) if len(cards) == 1 else {}
        if only and (not self._model or only.get("owned_by") in ("llamacpp", "tokentree")):  # These take any name.
            return only
        if not self._model:
            raise InputError(f"name the model; the server has {', '.join(list(cards)[:20]) or 'none'}")
        return cards.get(self._model, {"id": self._model})


def _call(work: Callable[[Call], Any]) -> Call:
    return Call(well_formed()(work))


def _scored(server: Server, task: Task[Any], count: int, call: Call) -> Any:
    """Run one of the local jobs on the server's partial rows."""
    task.resume(None)
    while not task.done:
        task.resume(server.rows(call, task.needs, count))
        call.count(forward_passes=1)
    result = task.result()
    more: dict[str, Any] = {} if isinstance(result, Score) else {"means": "logprobs"}
    if isinstance(result, Completion):
        more["alternatives"] = [replace(one, stats=call.stats, **more) for one in result.alternatives]
    return replace(result, stats=call.stats, **more)


def _for_engine(server: Server, options: Options) -> Options:
    """Refuse what the engine cannot do."""
    scored = options.beams or options.means == "logprobs"
    reasons = {
        "a prediction for one request": options.prediction,
        "lookup or a draft model for one request; those are set when it starts": options.lookup is True
        or options.drafters
        or options.draft_model,
        "logits_processors, which need every logit": options.logits_processors,
        "deterministic, since it makes its own batches": options.deterministic,
        f"means={options.means!r} in generate": options.means not in ("auto", "native", "steered", "logprobs"),
        f"beams by means={options.means!r}": options.beams and options.means in ("native", "steered"),
        "trace without beams or means='logprobs'": options.trace and not scored,
        "random or renormalised beams, or a temperature or bias on its partial log-probabilities": scored
        and (
            options.temperature
            or options.truncates
            or options.logit_bias
            or options.renormalize
            or options.beam_mode in ("stochastic", "resample")
        ),
    }
    for reason in (reason for reason, applies in reasons.items() if applies):
        raise InputError(f"{server.name} cannot take {reason}; leave it out, or load the model locally")
    return options.model_copy(update={"lookup": False})
