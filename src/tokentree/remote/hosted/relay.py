"""`generate` on a hosted API, which takes text and does its own sampling."""

import json
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from ...constraints.formats import output_format
from ...constraints.schema import check_value, closed
from ...decoding.healing import roll_back
from ...errors import InputError, RemoteError
from ...options import Options, Prompt, utf8
from ...results import Chunk, Completion, Emit, TokenLogprob
from ...text.chat import flatten, is_unfinished
from ...text.tokenizer import Tokenizer
from ..client import Json
from ..engines.protocol import cut_off
from ..pool import Call
from .api import Hosted, Refused, refusal

_SAME = "stop", "seed", "n", "top_p", "presence_penalty", "frequency_penalty", "suffix"
_HANDLED = {
    *_SAME,
    "max_tokens",
    "temperature",
    "logit_bias",
    "logprobs",
    "prediction",
    "json_schema",
    "heal",
    "means",
    "lookup",
    "cache_salt",
}


@dataclass
class _Sample:
    text: str = ""
    logprobs: list[TokenLogprob] = field(default_factory=list)
    finish: str | None = None
    score: float | None = None


def messages_of(prompt: Prompt) -> list[Json] | None:
    """The prompt as checked chat messages, if that is what it is."""
    if isinstance(prompt, str):
        utf8(prompt, "the prompt")
        return None
    if not isinstance(prompt, list | tuple) or not prompt or not isinstance(prompt[0], Mapping):
        raise InputError("a hosted API takes a string or a list of chat messages as the prompt")
    messages = [flatten(message, number) for number, message in enumerate(prompt)]
    for message in messages:
        utf8(message["content"], "a message")
    return messages


class Relay:
    def __init__(self, api: Hosted, prompt: Prompt, options: Options, lack: str) -> None:
        """`lack` says why the server offers no more than this."""
        self._api = api
        self._options = options
        self._messages = messages_of(prompt)
        self._prompt = str(prompt)
        self._mode = "off"
        self._shape = output_format(options)
        asked = self._unsupported()
        if self._messages and options.suffix is not None:
            raise InputError("suffix needs a string prompt: the text before the cursor")
        if asked:
            raise InputError(f"this server cannot take {asked[0]}: {lack}")
        if self._shape and self._shape.name == "schema":
            closed(self._shape.source)

    def _unsupported(self) -> list[str]:
        options, messages = self._options, self._messages
        if self._api.kind == "tokentree":
            lacking = [
                name
                for name in ("logits_processors", "draft_model", "drafters", "constraints", "trace")
                if getattr(options, name)
            ]
            return lacking + [f"means={options.means!r}"] * (options.means not in ("auto", "native"))
        special = {
            "lookup": options.lookup is True,
            "stop beside a schema": options.stop and self._shape,
            f"means={options.means!r}": options.means not in ("auto", "native"),
            f"heal={options.heal!r}": options.heal not in ("auto", "off", "last", "dynamic-once"),
            "an unfinished assistant message": messages and is_unfinished(messages) and self._api.kind != "vllm",
            "prediction with a string prompt": options.prediction and not messages,
        }
        return [name for name in options.changed() if name not in _HANDLED] + [
            name for name in special if special[name]
        ]

    def run(self, call: Call, emit: Emit | None, tokenizer: Tokenizer | None, bias_limit: int) -> Completion:
        options = self._options
        self._mode, first = self._heal(call, tokenizer, bias_limit)
        samples = [_Sample(first) for _ in range(options.n)]
        if first and emit:
            emit(Chunk(first, "healed"))
        if room := options.max_tokens - bool(first):
            try:
                self._write(call, self._body(first, room, strict=True), samples, emit)
            except Refused as error:
                if not self._shape or "schema" not in str(error):
                    raise
                self._write(call, self._body(first, room, strict=False), samples, emit)
        results = [self._result(call, sample) for sample in samples if sample.finish or not options.beams]
        return replace(results[0], alternatives=results)

    def _heal(self, call: Call, tokenizer: Tokenizer | None, bias_limit: int) -> tuple[str, str]:
        """One step under a mask, from before the prompt's last bytes. Returns the mode and the new text."""
        options, api = self._options, self._api
        is_open = is_unfinished(self._messages) if self._messages else bool(self._prompt)
        if options.heal == "off" or not is_open or not options.max_tokens or api.kind == "tokentree":
            return "off", ""
        mode = "dynamic-once" if options.heal == "auto" else options.heal
        # The second request would not know what the first has written.
        apart = (
            options.n > 1
            or options.stop
            or options.suffix
            or options.logit_bias
            or options.logprobs is not None
            or self._shape
        )
        if tokenizer and not self._messages and not apart and "logit_bias" not in api.refused:
            vocabulary, data = tokenizer.vocabulary, self._prompt.encode()
            owed = roll_back(vocabulary, tokenizer.continuation(data[-1000:], lossy=True), mode)[1]
            fitting = sorted(vocabulary.starting_with(owed).tolist())
            head, tail = data.removesuffix(owed).decode(errors="ignore"), owed.decode(errors="ignore")
            if len(fitting) == 1:  # Only the prompt's own token fits.
                return mode, ""
            mask = {"logit_bias": dict.fromkeys(fitting[:bias_limit], 100)}
            tries = [{}, mask] if len(fitting) > bias_limit else [mask]  # Many fit, so one may come unasked.
            for more in tries if head and head + tail == self._prompt else ():
                body = self._body("", 1, strict=True) | {"prompt": head, **more}
                text = next(api.answers(call, "/completions", body, ["logit_bias"]))["choices"][0]["text"]
                if text.startswith(tail) and "\ufffd" not in text:
                    return mode, text[len(tail) :]
        if options.heal != "auto":
            raise InputError(
                "healing on this server needs logit_bias, a tokenizer and a string prompt of several tokens, "
                "without n, stop, suffix, logprobs or schema"
            )
        return "off", ""

    def _body(self, first: str, room: int, *, strict: bool) -> Json:
        options, changed = self._options, self._options.changed()
        body: Json = {name: getattr(options, name) for name in _SAME if name in changed}
        body |= {"max_tokens": room, "temperature": options.temperature}
        if options.logit_bias:
            body["logit_bias"] = {token: max(-100, min(value, 100)) for token, value in options.logit_bias.items()}
        if options.prediction:
            body["prediction"] = {"type": "content", "content": options.prediction}
        if self._shape and self._shape.name == "schema":
            described = {"name": "output", "schema": closed(self._shape.source), "strict": strict}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        if self._api.kind == "tokentree":
            body |= {name: changed[name] for name in changed.keys() - _HANDLED} | {
                "heal": options.heal,
                "lookup": options.lookup,
            }
            body["logit_bias"] = {token: max(value, -1e30) for token, value in options.logit_bias.items()}
            body |= {"choices": json.loads(self._shape.source)} if self._shape and options.choices else {}
        if not self._messages:
            return (
                body
                | {"prompt": self._prompt + first}
                | ({"logprobs": options.logprobs} if options.logprobs is not None else {})
            )
        body |= {"logprobs": True, "top_logprobs": options.logprobs} if options.logprobs is not None else {}
        return (
            body
            | {"messages": self._messages}
            | (self._api.continuing or {} if is_unfinished(self._messages) else {})
        )

    def _write(self, call: Call, body: Json, samples: list[_Sample], emit: Emit | None) -> None:
        route = "/chat/completions" if self._messages else "/completions"
        spare = {"max_tokens", "temperature", "prediction"} - self._options.model_fields_set
        reported = False
        with closing(self._api.answers(call, route, body, spare, stream=bool(emit))) as answers:
            for answer in answers:
                self._mode = answer.get("heal", self._mode)
                reported |= "accepted_prediction_tokens" in (
                    (answer.get("usage") or {}).get("completion_tokens_details") or {}
                )
                for choice in answer.get("choices") or ():
                    refusal(choice)
                    call.first_token()
                    sample = samples[choice.get("index") or 0]
                    text = (
                        choice.get("text")
                        or (choice.get("message") or choice.get("delta") or {}).get("content")
                        or ""
                    )
                    details = logprobs_of(choice)
                    sample.text += text
                    sample.score = choice.get("score")
                    sample.logprobs += details
                    sample.finish = choice.get("finish_reason") or sample.finish
                    if (
                        text
                        and emit
                        and emit(
                            Chunk(text, choice.get("source", "model"), choice.get("index") or 0, tuple(details))
                        )
                        and len(samples) == 1
                    ):
                        sample.finish = "length"
                        return
        if not all(
            sample.finish for sample in samples[: 1 if self._options.beams else None]
        ):  # Beams may find fewer.
            raise RemoteError("the server ignored n; leave it out") if samples[0].finish else cut_off()
        if "prediction" not in spare and self._options.prediction and not reported:
            warnings.warn("the server said nothing of the prediction, so it may have ignored it", stacklevel=2)

    def _result(self, call: Call, sample: _Sample) -> Completion:
        stopped, scored = sample.finish not in ("length", None), self._options.logprobs is not None
        if self._shape and self._shape.name == "schema" and stopped:
            check_value(self._shape.source, sample.text)
        if scored and sample.text and not sample.logprobs:
            raise RemoteError("the server ignored logprobs; leave it out")
        return Completion(
            sample.text,
            [],
            "stop" if stopped else "length",
            call.stats,
            self._mode,
            score=sample.score,
            logprob=sum(one.logprob for one in sample.logprobs) if scored else None,
            logprobs=sample.logprobs if scored else None,
            means="native",
            _read=self._shape.read if self._shape else None,
        )


def logprobs_of(choice: Json) -> list[TokenLogprob]:
    """From either route's shape. The API gives no ids, so each is -1."""

    def token(entry: Mapping[str, Any]) -> TokenLogprob:
        data = entry["token"].encode(errors="replace") if entry.get("bytes") is None else bytes(entry["bytes"])
        logprob = -9999.0 if entry["logprob"] is None else entry["logprob"]
        return TokenLogprob(-1, data, logprob, tuple(map(token, entry.get("top_logprobs") or ())))

    found = choice.get("logprobs") or {}
    tops = [
        [{"token": text, "logprob": value} for text, value in (top or {}).items()]
        for top in found.get("top_logprobs") or ()
    ]
    columns = (
        found.get("tokens") or (),
        found.get("token_logprobs") or (),
        [*tops, *[[]] * len(found.get("tokens") or ())],
    )
    old = [
        dict(zip(("token", "logprob", "top_logprobs"), step, strict=True)) for step in zip(*columns, strict=False)
    ]
    return list(map(token, found.get("content") or old))
