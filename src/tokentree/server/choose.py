"""`/v1/choose`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydantic import Field, StrictInt

from ..options import ChoiceOptions
from ..results import Choice, Emit
from ..scheduling.tasks import Task
from .exchange import Exchange, Service
from .fields import ChooseBody, chat_of
from .wire import Json, Rejection

MAX_OPTIONS = 20_000


class ChooseRequest(ChooseBody):
    prompt: str | list[StrictInt] | None = None
    messages: list[Json] | None = Field(default=None, min_length=1)
    options: list[str] = Field(min_length=1, max_length=MAX_OPTIONS)


class Choose(Exchange):
    def __init__(self, service: Service, request: ChooseRequest) -> None:
        super().__init__(service)
        self._request = request

    def tasks(self, emit: Emit, owner: str) -> list[Task[Any]]:
        request = self._request
        if (request.prompt is None) == (request.messages is None):
            raise Rejection(400, "give either prompt or messages", "prompt")
        prompt = chat_of(request.messages or []) if request.prompt is None else request.prompt
        return [self.service.model._chooser(request.options)(prompt, request.given(ChoiceOptions))]

    def whole(self, results: Sequence[Choice]) -> Json:
        return {"object": "choice", "model": self.service.name, **asdict(results[0])}
