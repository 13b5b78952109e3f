"""An API like OpenAI's, and what it has turned out to refuse."""

import re
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from typing import Any, ClassVar

from ...errors import InputError, RemoteError
from ...options import ChoiceOptions, Options
from ...results import FinishReason
from ...tokenizer.tokenizer import Tokenizer
from ..client import Client, Declined, Json, cut_off
from ..findings import Backoff, Finding, Refusals
from ..tasks import RemoteTask
from ..tokenizers import Speller, route_speller, speller_of, tiktoken_for

_LIMITS = {"max_tokens", "max_completion_tokens"}
_OPTIONAL = (
    *_LIMITS,
    *("logit_bias", "top_logprobs", "logprobs", "temperature", "prediction", "response_format"),
    *("stream_options", "reasoning_effort", "stop"),
)
_FINISHES: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "tool_use"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
}
_EFFORTS = (1024, "low"), (8192, "medium")  # The largest budget for each.


class Refused(RemoteError):
    """The server does not take a field, or does not obey it."""


class HostedApi:
    """What any such API does. Each dialect overrides where it differs."""

    continuing: Json | None = None
    """The fields that make it go on with the assistant's last message, if it can."""
    echoes: ClassVar[bool] = False
    """Whether the reply then starts with that message's text."""
    answering: ClassVar[Json] = {}
    """The fields that make a thinking model answer at once, where they never do harm."""
    completes = True
    """Whether it may have the route that continues a string."""
    takes_salt = False
    max_stops = 4
    lack = "that needs a local model, vLLM or llama-server"
    """Why it offers no more than it does, for error messages."""

    def __init__(self, client: Client, model: str, tokenizer: Tokenizer | None, bias_limit: int) -> None:
        self.client = client
        self.model = model
        self.bias_limit = bias_limit
        self.tokenizer = Finding(lambda: tokenizer or tiktoken_for(model))
        self.speller = Finding(self._find_speller)
        self.doubt = ""
        """Why it is taken for a hosted API, where it may be more."""
        self.refused = Refusals()
        self.bias = Backoff()
        """For a server that takes `logit_bias` and seems to ignore it."""
        self.thinks = False
        """Whether an answer has needed room for reasoning first."""

    def check(
        self, options: Options | ChoiceOptions, taken: Collection[str], cases: Mapping[str, object], place: str = ""
    ) -> None:
        """Raise for an option that is not among those `taken`, or for the first of the `cases` that applies."""
        wrong = [name for name in options.changed() if name not in taken]
        wrong += [case for case, applies in cases.items() if applies]
        if wrong:
            raise InputError(f"this server cannot take {wrong[0]}{place}: {self.doubt or self.lack}")

    def tokenize(self, text: str) -> list[int]:
        if tokenizer := self.tokenizer():
            return tokenizer.encode(text)
        if spell := self.speller():
            return [token for token, _ in spell(text)]
        raise InputError("this server does not tokenize; pass tokenizer= to connect")

    def thinking(self, think: Any) -> Json:
        """The fields for the option `think`."""
        if think is None or think == "auto":
            return {}
        if isinstance(think, bool):
            return {"reasoning_effort": "medium" if think else "none"}
        return {"reasoning_effort": next((name for most, name in _EFFORTS if think <= most), "high")}

    def outgoing(self, body: Json) -> Json:
        """A request's body as this dialect wants it."""
        return body

    def choice(self, task: RemoteTask, body: Json, spare: Collection[str]) -> Json:
        """The only choice in the answer."""
        (choice,) = next(self.answers(task, body, spare))["choices"]
        return dict(choice)

    def answers(
        self, task: RemoteTask, body: Json, spare: Collection[str], *, stream: bool = False
    ) -> Generator[Json]:
        """The answer, or its events. Fields in `spare` are left out if the server refuses them."""
        route = "/chat/completions" if "messages" in body else "/completions"
        body = self.outgoing({"model": self.model, **body, **(task.salt if self.takes_salt else {})})
        if stream:
            body["stream_options"] = {"include_usage": True}
        spare = {*spare, "stream_options"}
        if "max_tokens" in spare:
            spare.add("max_completion_tokens")
        while True:
            body = self._without_refused(body, spare)
            answers = self.client.answers(route, body, task, stream=stream)
            try:
                first = next(answers, None)
                break
            except RemoteError as error:
                self._give_way(error, body, spare)
        with closing(answers):
            if first is None:
                raise cut_off()
            yield self._bill(task, first)
            yield from (self._bill(task, answer) for answer in answers)

    def _find_speller(self) -> Speller | None:
        tokenizer = self.tokenizer()
        return speller_of(tokenizer) if tokenizer else route_speller(self.client, self.model)

    def _give_way(self, error: RemoteError, body: Json, spare: set[str]) -> None:
        """Arrange for one field to be left out or renamed in the next try, or raise."""
        field = _blamed(error, body)
        limits = body.keys() & _LIMITS & spare
        if not field and error.status == 400 and limits and re.search("max_|context", str(error)):
            del body[limits.pop()]  # Our default is more than this model allows.
            return
        if not field:
            raise error
        if field not in spare and field != "max_tokens":
            raise Refused(str(error), error.status) from None
        # A field that is refused beside a prediction, or the reverse, may be fine in the next request.
        others = (name for name in body.keys() - {field, "model", "messages"} if name in str(error))
        if field != "max_tokens" and "prediction" in body and (field != "prediction" or any(others)):
            del body[field]
        else:
            self.refused.add(field)

    def _without_refused(self, body: Json, spare: Collection[str]) -> Json:
        # The old name comes first because some servers pass over the new one, and then write without end.
        if "max_tokens" in self.refused and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        body = {name: value for name, value in body.items() if name not in self.refused or name not in spare}
        return {name: value for name, value in body.items() if name != "top_logprobs" or "logprobs" in body}

    def _bill(self, task: RemoteTask, answer: Json) -> Json:
        if usage := answer.get("usage"):
            details = usage.get("completion_tokens_details") or {}
            accepted = details.get("accepted_prediction_tokens") or 0
            rejected = details.get("rejected_prediction_tokens") or 0
            task.count(
                prompt_tokens=usage.get("prompt_tokens") or 0,
                completion_tokens=usage.get("completion_tokens") or 0,
                reasoning_tokens=details.get("reasoning_tokens") or 0,
                accepted_prediction_tokens=accepted,
                rejected_prediction_tokens=rejected,
                accepted_tokens=accepted,
                drafted_tokens=accepted + rejected,
            )
            if self.takes_salt or not task.salt:  # Otherwise it would tell of other callers' prompts.
                task.count(cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        return answer


def _blamed(error: RemoteError, body: Json) -> str | None:
    """The field that a refusal names first. A limit that is only too large is no refusal of the field."""
    text = str(error)
    if error.status not in (400, 403, 422) or isinstance(error, InputError):
        return None
    named = [
        (found.start(), name) for name in _OPTIONAL if name in body and (found := re.search(rf"\b{name}\b", text))
    ]
    if not re.search(r"(?i)unsupported|not supported|unrecogni|unknown|not permitted|not allowed", text):
        named = [one for one in named if one[1] not in _LIMITS]
    if "response_format" in body and "json_schema" in text:
        named.append((len(text), "response_format"))
    return min(named)[1] if named else None


def message_of(choice: Json) -> Json:
    return choice.get("message") or choice.get("delta") or {}


def reasoning_of(choice: Json) -> str:
    message = message_of(choice)
    return str(message.get("reasoning_content") or message.get("reasoning") or "")


def finish_of(choice: Json) -> FinishReason | None:
    """How the choice ended, if it has. Raises if the model or a filter declined, or the server gave up."""
    said, reason = message_of(choice).get("refusal"), choice.get("finish_reason")
    if said or reason == "content_filter":
        raise Declined(f"the model refused: {said or 'a content filter stopped it':.300} (change the prompt)")
    if not reason:
        return None
    if str(reason).lower() not in _FINISHES:
        raise RemoteError(f"the server ended the answer with {reason!r:.60}, so it is not whole; try again")
    return _FINISHES[reason.lower()]
