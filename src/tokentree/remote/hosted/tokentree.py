"""Another `tokentree serve`, which takes the library's own options beside OpenAI's."""

import json
from dataclasses import replace
from typing import Any

from ...engine.choice.chooser import ChoiceMaker
from ...engine.scheduling.tasks import Task
from ...options import ChoiceOptions, Options, Prompt
from ...results import Choice, Completion, Emit, Field
from ..client import Json
from ..tasks import RemoteTask
from .relay import HANDLED, Relay, messages_of
from .replies import Reply
from .runner import HostedRunner

_LOCAL_ONLY = "logits_processors", "draft_model", "drafters", "constraints", "trace"


class TokentreeRelay(Relay):
    def _check(self) -> None:
        means = self._options.means
        taken = Options.model_fields.keys() - _LOCAL_ONLY
        self._api.check(self._options, taken, {f"means={means!r}": means not in ("auto", "native")})

    def _own_stops(self) -> tuple[str, ...]:
        """Only the server knows where in a reply they apply."""
        return self._options.stop[self._api.max_stops :]

    def _heal(self, task: RemoteTask) -> str:
        """The server heals."""
        return ""

    def _body(self, first: str, room: int) -> Json:
        options = self._options
        body = super()._body(first, room)
        body |= {name: value for name, value in options.changed().items() if name not in HANDLED}
        body |= {"heal": options.heal, "lookup": options.lookup, "show_schema": options.show_schema}
        body["logit_bias"] = {token: max(value, -1e30) for token, value in options.logit_bias.items()}
        if options.sources:
            body["sources"] = options.sources
        if self._format and self._schema is not None:  # It gets the whole schema, and not only a grammar's share.
            body["response_format"]["json_schema"]["schema"] = json.loads(self._format.source)
        if self._format and self._format.choices is not None:
            body["choices"] = self._format.choices
        return body

    def _result(self, task: RemoteTask, reply: Reply) -> Completion:
        fields = {
            name: Field(one["value"], tuple(one["span"]) if one["span"] else None, one["confidence"], one["source"])
            for name, one in (reply.last.get("fields") or {}).items()
        }
        result = super()._result(task, reply)
        return replace(result, fields=fields or result.fields, stop=reply.last.get("stop_reason"))

    def _verify(self, result: Completion) -> None:
        """The server has enforced all of it, with this same code."""


class TokentreeRunner(HostedRunner):
    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> RemoteTask:
        return RemoteTask(TokentreeRelay(self.chat, prompt, options, emit).run, options.cache_salt)

    def chooser(self, members: dict[str, Any]) -> ChoiceMaker:
        by_chat = super().chooser(members)

        def make(prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
            if settings.means not in ("auto", "logprobs"):
                return by_chat(prompt, settings)
            messages = messages_of(prompt)
            body = settings.changed() | {"means": "auto", "options": list(members)}
            body |= {"messages": messages} if messages else {"prompt": prompt}
            return RemoteTask(lambda task: self._choose(task, body, members), settings.cache_salt)

        return make

    def _choose(self, task: RemoteTask, body: Json, members: dict[str, Any]) -> Choice:
        answer = self.chat.client.post("/choose", body | task.salt, task)
        counted = "prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens"
        task.count(**{name: answer["stats"].get(name, 0) for name in counted})
        shares = {members[text]: share for text, share in answer["probabilities"].items()}
        more = {name: answer[name] for name in ("mass", "unscored", "heal", "error_bound", "estimated")}
        more["reasoning"] = answer.get("reasoning", "")
        return Choice(members[answer["value"]], shares, task.stats, means="logprobs", **more)
