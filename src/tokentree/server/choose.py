"""`/v1/choose`."""

from dataclasses import asdict

from pydantic import Field

from .. import Choice, Prompt
from ..options import ChoiceOptions
from .conversation import chat_of
from .exchange import Emit, Exchange
from .fields import ChooseBody, Ids, Objects, Texts
from .limits import MAX_OPTIONS
from .service import Service
from .wire import Json, Rejection


class ChooseRequest(ChooseBody):
    prompt: str | Ids | None = None
    messages: Objects | None = Field(default=None, min_length=1)
    options: Texts = Field(min_length=1, max_length=MAX_OPTIONS)


class Choose(Exchange[Choice]):
    def __init__(self, service: Service, request: ChooseRequest) -> None:
        super().__init__(service, request.timeout)
        self._request = request
        self._prompt: Prompt = ""
        self._settings: Json = {}

    def prepare(self) -> None:
        request = self._request
        if (request.prompt is None) == (request.messages is None):
            raise Rejection(400, "give either prompt or messages", "prompt")
        self._prompt = chat_of(request.messages or []) if request.prompt is None else request.prompt
        settings = self.salted(request.given(ChoiceOptions))
        self._settings = self.service.with_defaults(settings) if request.messages else settings

    async def run(self, emit: Emit) -> Choice:
        choice = await self.service.model.aio.choose(self._prompt, self._request.options, **self._settings)
        self.count([choice.stats])
        return choice

    def whole(self, result: Choice) -> Json:
        return {"object": "choice", "model": self.service.name, **asdict(result)}
