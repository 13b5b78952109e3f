"""An API like OpenAI's, and what it has turned out to refuse."""

import re
from collections.abc import Collection, Generator

from ...errors import RemoteError
from ..client import Client, Json
from ..engines.protocol import cut_off
from ..pool import Call

# The fields by which each kind of server goes on with the assistant's last message.
_CONTINUING: dict[str, Json] = {
    "vllm": {"continue_final_message": True, "add_generation_prompt": False},
    "llamacpp": {},
    "tokentree": {},
}
_LIMITS = {"max_tokens", "max_completion_tokens"}
_OPTIONAL = (
    *_LIMITS,
    "logit_bias",
    "top_logprobs",
    "logprobs",
    "temperature",
    "prediction",
    "response_format",
    "stream_options",
)


class Refused(RemoteError):
    """The server does not take a field, or does not obey it."""


class Hosted:
    def __init__(self, client: Client, model: str, kind: str) -> None:
        self.client = client
        self.model = model
        self.kind = kind
        self.continuing = _CONTINUING.get(kind)
        self.refused: set[str] = set()
        self.thinks = False
        """Whether an answer has needed room for reasoning first."""

    def answers(
        self, call: Call, route: str, body: Json, spare: Collection[str], *, stream: bool = False
    ) -> Generator[Json]:
        """The answer, or its events. Fields in `spare` are left out if the server refuses them."""
        body = {"model": self.model, **body} | ({"stream_options": {"include_usage": True}} if stream else {})
        spare = {*spare, "stream_options", *(["max_completion_tokens"] if "max_tokens" in spare else [])}
        while True:  # Each turn takes out or renames a field.
            body = self._adapt(body, spare)
            answers = (
                self.client.events(route, body, call)
                if stream
                else (self.client.post(route, body, call) for _ in range(1))
            )
            try:
                first = next(answers, None)
                break
            except RemoteError as error:
                field, limits = _blamed(error, body), body.keys() & _LIMITS
                if not field and error.status == 400 and limits & spare and re.search("max_|context", str(error)):
                    del body[limits.pop()]  # Our default is more than this model allows.
                    continue
                if not field:
                    raise
                if field not in spare and field != "max_tokens":
                    raise Refused(str(error), error.status) from None
                # A field that is refused beside a prediction, or the reverse, may be fine in the next request.
                others = (name for name in body.keys() - {field, "model", "messages"} if name in str(error))
                if field != "max_tokens" and "prediction" in body and (field != "prediction" or any(others)):
                    del body[field]
                else:
                    self.refused.add(field)
        if first is None:
            raise cut_off()
        try:
            yield self._bill(call, first)
            yield from (self._bill(call, answer) for answer in answers)
        finally:
            answers.close()

    def _adapt(self, body: Json, spare: Collection[str]) -> Json:
        # The old name comes first because some servers pass over the new one, and then write without end.
        if "max_tokens" in self.refused and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        body = {name: value for name, value in body.items() if name not in self.refused or name not in spare}
        return {name: value for name, value in body.items() if name != "top_logprobs" or "logprobs" in body}

    @staticmethod
    def _bill(call: Call, answer: Json) -> Json:
        if usage := answer.get("usage"):
            details = usage.get("completion_tokens_details") or {}
            accepted, rejected = (
                details.get(f"{fate}_prediction_tokens") or 0 for fate in ("accepted", "rejected")
            )
            call.count(
                prompt_tokens=usage.get("prompt_tokens") or 0,
                completion_tokens=usage.get("completion_tokens") or 0,
                cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
                accepted_prediction_tokens=accepted,
                rejected_prediction_tokens=rejected,
                accepted_tokens=accepted,
                drafted_tokens=accepted + rejected,
            )
        return answer


def _blamed(error: RemoteError, body: Json) -> str | None:
    """The field that a refusal names first. A limit that is only too large is no refusal of the field."""
    text = str(error)
    if error.status not in (400, 403, 422):
        return None
    named = [
        (found.start(), name) for name in _OPTIONAL if name in body and (found := re.search(rf"\b{name}\b", text))
    ]
    limits = [one for one in named if one[1] in _LIMITS]
    if limits and not re.search(r"(?i)unsupported|not supported|unrecogni|unknown|not permitted|not allowed", text):
        named = [one for one in named if one not in limits]
    if "response_format" in body and "json_schema" in text:
        named.append((len(text), "response_format"))
    return min(named)[1] if named else None


def refusal(choice: Json) -> None:
    """Raise if the model or a filter declined."""
    said = (choice.get("message") or choice.get("delta") or {}).get("refusal")
    if said or choice.get("finish_reason") == "content_filter":
        raise RemoteError(f"the model refused: {said or 'a content filter stopped it':.300} (change the prompt)")
