"""Requests as tasks on vLLM and llama-server: each request gets the best means that the server has."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ...constraints.formats import Schema
from ...drafting.experience import Experience
from ...engine.choice.chooser import ChoiceMaker, Chooser
from ...engine.choice.scoring import scoring
from ...engine.decoding.generation import generation
from ...engine.decoding.model_spec import ModelSpec
from ...engine.decoding.plan import Plan
from ...engine.scheduling.tasks import Task
from ...errors import ConstraintError, InputError, RemoteError
from ...options import ChoiceOptions, Options, Prompt, prediction_bytes
from ...results import Choice, Completion, Emit, Score
from ..client import Json
from ..hosted.api import HostedApi
from ..hosted.choosing import HostedChooser
from ..tasks import RemoteTask
from .protocol import BAN, TokenApi
from .steering import Steering


class SelfHostedRunner:
    """`chat` uses the same server as a hosted API, for the means that ask for that."""

    def __init__(self, server: TokenApi, chat: HostedApi) -> None:
        self.spec = ModelSpec(server, server.tokenizer)
        self.predicts = server.predicts
        self.chat = chat
        self._experience = Experience()
        self._server = server

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> RemoteTask:
        self._refuse_what_it_lacks(options)
        if _by_logprobs(options):
            plan = Plan.of(self.spec, prompt, options.model_copy(update={"lookup": False}))
            local = generation(plan, self._experience, emit)
            count = max((options.beams or 1) + len(plan.rules.ends), options.logprobs or 0)
            return self._on_partial_rows(local, count, options.cache_salt)
        if not self._server.takes_all(options.logit_bias):
            bias = {token: value if value > BAN else -math.inf for token, value in options.logit_bias.items()}
            options = options.model_copy(update={"logit_bias": bias})
        plan = Plan.of(self.spec, prompt, options)
        return RemoteTask(partial(self._steer, plan, self._native(plan), emit), options.cache_salt)

    def chooser(self, members: dict[str, Any]) -> ChoiceMaker:
        exact = cache(lambda: Chooser(self.spec, self._experience, list(members.values())))
        by_chat = HostedChooser(self.chat, members)

        def make(prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
            if settings.means not in ("auto", "logprobs"):
                return by_chat.task(prompt, settings)
            if settings.deterministic:
                raise InputError("deterministic cannot govern a server's batches; leave it out")
            local = exact().task(prompt, settings, lambda plan: Steering(self._server, plan, None, task).run())
            task: RemoteTask = self._on_partial_rows(local, 1, settings.cache_salt)
            return task

        return make

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> RemoteTask:
        return self._on_partial_rows(scoring(self.spec, prompt, continuation), 1, "")

    def _native(self, plan: Plan) -> Json | None:
        """The fields by which the server enforces the request's format itself, if it can and may."""
        options = plan.options
        needs_steering = bool(options.constraints or options.banned or options.banned_tokens or plan.reply)
        # Only steering checks what a grammar cannot say, and gives the fields of a record a confidence.
        if isinstance(plan.format, Schema) and not plan.format.is_exact:
            needs_steering = True
        wants_confidence = options.sources and options.means == "auto"
        native = None
        if plan.format and not needs_steering and not wants_confidence and options.means != "steered":
            unhealed = len(plan.opening.roots) == 1 and not plan.opening.roots[0][1]
            if unhealed and not options.stop and not options.scored:
                native = self._server.constraint(plan.format)
        if options.means == "native" and (needs_steering or (plan.format and not native)):
            raise InputError(
                f"{self._server.name} cannot enforce this itself; "
                "leave out means, or healing, bans, stop, logprobs, think and tools"
            )
        return native

    def _steer(self, plan: Plan, native: Json | None, emit: Emit | None, task: RemoteTask) -> Completion:
        """If the server's grammar engine fails before the caller has seen any text, ours takes over."""
        may_take_over = native and plan.options.means == "auto"
        try:
            return Steering(self._server, plan, native, task).run(emit)
        except RemoteError as error:
            if not may_take_over or error.status not in (400, 500) or task.stats.prefill_seconds:
                raise
        except ConstraintError:
            if not may_take_over or emit:
                raise
        return Steering(self._server, plan, None, task).run(emit)

    def _on_partial_rows(self, local: Task[Any], count: int, cache_salt: str) -> RemoteTask:
        """Run a local task's steps on the log-probabilities that the server reports."""

        def work(task: RemoteTask) -> Any:
            local.resume(None)
            while not local.done:
                local.resume(self._server.rows(task, local.needs, count))
                task.count(forward_passes=1)
            result = local.result()
            more: dict[str, Any] = {} if isinstance(result, Score) else {"means": "logprobs"}
            if isinstance(result, Completion):
                more["alternatives"] = [replace(one, stats=task.stats, **more) for one in result.alternatives]
            return replace(result, stats=task.stats, **more)

        return RemoteTask(work, cache_salt)

    def _refuse_what_it_lacks(self, options: Options) -> None:
        server, by_logprobs = self._server, _by_logprobs(options)
        drafts = prediction_bytes(options.prediction or "") or options.lookup is True
        if drafts and not server.predicts:
            raise InputError(
                f"{server.name} cannot take a prediction or lookup for one request; "
                "leave it out, or serve the model with `tokentree vllm` or `tokentree serve`"
            )
        reweighs = options.temperature or options.truncates or options.logit_bias or options.renormalize
        biases = sum(value > BAN for value in options.logit_bias.values())
        lacks = {
            "a prediction or lookup beside beams or means='logprobs'": drafts and by_logprobs,
            "drafters or a draft model for one request": options.drafters or options.draft_model,
            "logits_processors, which need every logit": options.logits_processors,
            "deterministic, since it makes its own batches": options.deterministic,
            "logit_bias or min_p while it speculates, though bans work": not server.takes_bias
            and (biases or (options.min_p and options.temperature)),
            f"more than {server.max_biases:,} biases, apart from bans": biases > server.max_biases,
            f"means={options.means!r} in generate": options.means not in ("auto", "native", "steered", "logprobs"),
            f"beams by means={options.means!r}": options.beams and options.means in ("native", "steered"),
            "trace without beams or means='logprobs'": options.trace and not by_logprobs,
            "random or renormalised beams, or a temperature or bias on its partial log-probabilities": by_logprobs
            and (reweighs or options.beam_mode in ("stochastic", "resample")),
        }
        if lack := next((lack for lack, applies in lacks.items() if applies), None):
            raise InputError(f"{server.name} cannot take {lack}; leave it out, or load the model locally")


def _by_logprobs(options: Options) -> bool:
    return bool(options.beams) or options.means == "logprobs"
