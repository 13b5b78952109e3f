"""`generate` on a hosted API, which takes text and does its own sampling."""

import json
import re
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from ...chat.history import read_calls
from ...chat.messages import flatten, is_unfinished
from ...constraints.formats import output_format
from ...errors import ConstraintError, IncompleteError, InputError, RemoteError, utf8
from ...options import Options, Prompt
from ...options.tools import read_choice
from ...results import Chunk, Completion, Emit
from ..client import Json, cut_off
from ..tasks import RemoteTask
from .api import HostedApi, Refused
from .healing import heal
from .replies import Reply

REASONING_ROOM = 4096
"""Tokens that a model may think in before it answers, where no budget was given."""
_SAME = "seed", "n", "top_p", "presence_penalty", "frequency_penalty", "suffix"
HANDLED = {
    *_SAME,
    *("stop", "max_tokens", "temperature", "logit_bias", "logprobs", "prediction", "json_schema", "sources"),
    "show_schema",
    *("heal", "means", "lookup", "cache_salt", "think", "tools", "tool_choice", "parallel_tool_calls"),
}


def messages_of(prompt: Prompt) -> list[Json] | None:
    """The prompt as checked chat messages, if that is what it is."""
    if isinstance(prompt, str):
        utf8(prompt, "the prompt")
        return None
    if not isinstance(prompt, list | tuple) or not prompt or not isinstance(prompt[0], Mapping):
        raise InputError("a hosted API takes a string or a list of chat messages as the prompt")
    messages = [read_calls(flatten(message, number), number) for number, message in enumerate(prompt)]
    for message in messages:
        utf8(message["content"], "a message")
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return messages


class Relay:
    """One call."""

    def __init__(self, api: HostedApi, prompt: Prompt, options: Options, emit: Emit | None) -> None:
        self._api = api
        self._options = options
        self._emit = emit
        self._messages = messages_of(prompt)
        self._prompt = str(prompt)
        self._heal_mode = "off"
        self._format = output_format(options)
        self._schema = self._format.json_schema if self._format else None
        self._tools, self._call_required = read_choice(options.tool_choice, options.tools)
        if self._messages and options.suffix is not None:
            raise InputError("suffix needs a string prompt: the text before the cursor")
        if not self._messages and (options.tools or options.thinks):
            raise InputError("think and tools need chat messages as the prompt")
        if not self._messages and (not api.completes or "/completions" in api.refused):
            self._switch_to_chat()
        self._check()

    def run(self, task: RemoteTask) -> Completion:
        try:
            return self._run(task)
        except RemoteError as error:
            if self._messages or not _lacks_route(error):
                raise
        self._switch_to_chat()
        result = self._run(task)
        self._api.refused.add("/completions")
        return result

    def _run(self, task: RemoteTask) -> Completion:
        options = self._options
        first = self._heal(task)
        replies = [Reply(index, first, self._own_stops()) for index in range(options.n)]
        if first and self._emit:
            self._emit(Chunk(first, "healed"))
        if room := options.max_tokens - (1 if first else 0):
            body = self._body(first, room)
            try:
                self._write(task, body, replies)
            except Refused as error:
                if self._schema is None or "schema" not in str(error):
                    raise
                body["response_format"]["json_schema"]["strict"] = False
                self._write(task, body, replies)
        results = [self._result(task, reply) for reply in replies if reply.finish or not options.beams]
        return replace(results[0], alternatives=results)

    def _check(self) -> None:
        options, messages = self._options, self._messages
        continues = self._api.continuing is not None and not self._api.echoes
        cases = {
            "lookup": options.lookup is True,
            "stop beside a schema": options.stop and self._format,
            f"means={options.means!r}": options.means not in ("auto", "native"),
            f"heal={options.heal!r}": options.heal not in ("auto", "off", "last", "dynamic-once"),
            "an unfinished assistant message": messages and is_unfinished(messages) and not continues,
            "prediction with a string prompt": options.prediction and not messages,
        }
        self._api.check(options, HANDLED, cases)

    def _own_stops(self) -> tuple[str, ...]:
        """Those to watch for here. A server takes only a few, and some models take none."""
        return self._options.stop

    def _switch_to_chat(self) -> None:
        if self._options.suffix is not None or self._options.heal not in ("auto", "off"):
            raise InputError(
                "suffix and healing need the completions route, which this model lacks; leave them out"
            )
        warnings.warn("this model cannot continue a string, so the prompt is sent as a user message", stacklevel=2)
        self._messages = [{"role": "user", "content": self._prompt}]

    def _heal(self, task: RemoteTask) -> str:
        """The text that healing adds."""
        options = self._options
        is_open = is_unfinished(self._messages) if self._messages else bool(self._prompt)
        if options.heal == "off" or not is_open or not options.max_tokens:
            return ""
        mode = "dynamic-once" if options.heal == "auto" else options.heal
        # With any of these, the second request would need to know what the first has written.
        joined = options.n > 1, options.stop, options.suffix, options.logit_bias, options.scored, self._format
        if not self._messages and not any(joined):
            text = heal(self._api, task, self._body("", 1), mode)
            if text is not None:
                self._heal_mode = mode
                return text
        if options.heal != "auto":
            raise InputError(
                "healing on this server needs logit_bias, a tokenizer and a string prompt of several tokens, "
                "without n, stop, suffix, logprobs or schema"
            )
        return ""

    def _body(self, first: str, room: int) -> Json:
        options, changed = self._options, self._options.changed()
        body: Json = {name: changed[name] for name in _SAME if name in changed}
        body |= {"max_tokens": room + self._room_to_think(), "temperature": options.temperature}
        if options.stop:
            body["stop"] = options.stop[: self._api.max_stops]
        if options.logit_bias:
            body["logit_bias"] = {token: max(-100, min(value, 100)) for token, value in options.logit_bias.items()}
        if options.prediction:
            body["prediction"] = {"type": "content", "content": options.prediction}
        if self._schema is not None:
            described = {"name": "output", "schema": self._schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        if self._messages:
            return body | self._chat_fields(self._messages)
        if options.logprobs is not None:
            body["logprobs"] = options.logprobs
        return body | {"prompt": self._prompt + first}

    def _room_to_think(self) -> int:
        """A default limit is for the answer alone, and a server counts the reasoning against it too."""
        think = self._options.think
        if not self._options.thinks or "max_tokens" in self._options.model_fields_set:
            return 0
        return REASONING_ROOM if think is True else int(think)

    def _chat_fields(self, messages: list[Json]) -> Json:
        options = self._options
        fields: Json = {"messages": messages, **self._api.thinking(options.think)}
        if options.logprobs is not None:
            fields |= {"logprobs": True, "top_logprobs": options.logprobs}
        if is_unfinished(messages):
            fields |= self._api.continuing or {}
        if options.tools:
            fields["tools"] = [tool.spec for tool in options.tools]
            fields["tool_choice"] = options.tool_choice
            if options.tool_choice not in ("auto", "none", "required"):
                fields["tool_choice"] = {"type": "function", "function": {"name": self._tools[0].name}}
            if not options.parallel_tool_calls:
                fields["parallel_tool_calls"] = False
        return fields

    def _write(self, task: RemoteTask, body: Json, replies: list[Reply]) -> None:
        options, emit = self._options, self._emit
        spare = {"max_tokens", "temperature", "prediction"} - options.model_fields_set
        if self._own_stops() == options.stop:
            spare.add("stop")
        if options.think is False:  # Most models that refuse the field do not think anyway.
            spare.add("reasoning_effort")
        reported = False
        with closing(self._api.answers(task, body, spare, stream=bool(emit))) as answers:
            for answer in answers:
                self._heal_mode = answer.get("heal", self._heal_mode)
                details = (answer.get("usage") or {}).get("completion_tokens_details") or {}
                reported |= "accepted_prediction_tokens" in details
                for choice in answer.get("choices") or ():
                    task.first_token()
                    reply = replies[choice.get("index") or 0]
                    enough = [emit(chunk) for chunk in reply.read(choice) if emit]
                    if any(enough):
                        reply.end(reply.finish or "length")
                if all(reply.ended_here for reply in replies):
                    return
        if not replies[0].finish:
            raise cut_off()
        if not options.beams and not all(reply.finish for reply in replies):  # Beams may find fewer.
            raise RemoteError("the server ignored n; leave it out")
        if options.prediction and "prediction" not in spare and not reported:
            warnings.warn("the server said nothing of the prediction, so it may have ignored it", stacklevel=2)

    def _result(self, task: RemoteTask, reply: Reply) -> Completion:
        scored = self._options.logprobs is not None
        calls, cut_call = reply.calls(self._tools)
        finish = reply.finish or "length"
        if finish == "stop" and calls:
            finish = "tool_calls"
        result = Completion(
            reply.text,
            [],
            finish,
            task.stats,
            self._heal_mode,
            score=reply.last.get("score"),
            logprob=sum(one.logprob for one in reply.logprobs) if scored else None,
            logprobs=reply.logprobs if scored else None,
            means="native",
            _read=self._format.read if self._format else None,
            reasoning=reply.reasoning,
            tool_calls=calls,
            cut_call=cut_call,
            stop=reply.stop,
        )
        self._verify(result)
        if self._format and finish == "stop":
            return replace(result, fields=self._format.fields(result.text))
        return result

    def _verify(self, result: Completion) -> None:
        """Raise where the server has passed over something that was asked of it."""
        options = self._options
        if self._format and result.finish_reason == "stop":
            self._format.verify(result.text, None)
        if self._call_required and result.finish_reason == "stop":
            raise ConstraintError("the server ignored tool_choice and called no tool; try again, or another model")
        if len(result.tool_calls) > 1 and not options.parallel_tool_calls:
            raise ConstraintError("the server ignored parallel_tool_calls=False and made several calls")
        if result.logprobs == [] and result.text:
            raise RemoteError("the server ignored logprobs; leave it out")
        has_thought = bool(result.reasoning or result.stats.reasoning_tokens)
        if has_thought and options.think is False:
            warnings.warn("the model reasoned although think is False; it may have no way not to", stacklevel=2)
        is_empty = not (result.text or result.tool_calls or result.cut_call)
        if is_empty and result.finish_reason == "length" and has_thought:
            cure = "raise max_tokens, or set think to False or to a budget"
            if not options.thinks:
                raise IncompleteError(f"the model used all {options.max_tokens} tokens for reasoning; {cure}")
            warnings.warn(f"the model used all its tokens for reasoning; {cure}", stacklevel=2)


def _lacks_route(error: RemoteError) -> bool:
    """Whether a refusal says that the model cannot continue a string."""
    if error.status in (404, 405, 410):
        return True
    return error.status == 400 and bool(re.search(r"(?i)chat model|chat/completions|shut down", str(error)))
