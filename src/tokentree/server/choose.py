"""`/v1/choose`."""

from dataclasses import asdict

from pydantic import Field

from ..options import ChoiceOptions
from .call import Call
from .conversation import chat_of
from .fields import ChooseBody, Ids, Objects, Texts
from .limits import MAX_OPTIONS
from .wire import Json, Rejection


class ChooseRequest(ChooseBody):
    prompt: str | Ids | None = None
    messages: Objects | None = Field(default=None, min_length=1)
    options: Texts = Field(min_length=1, max_length=MAX_OPTIONS)


def choose(call: Call, request: ChooseRequest) -> Json:
    """Pick among options, with probabilities."""
    if (request.prompt is None) == (request.messages is None):
        raise Rejection(400, "give either prompt or messages", "prompt")
    prompt = chat_of(request.messages or []) if request.prompt is None else request.prompt
    settings = call.salted(request.given(ChoiceOptions))
    if request.messages:
        settings = call.with_defaults(settings)
    choice = call.model.choose(prompt, request.options, **settings)
    call.count([choice.stats])
    return {"object": "choice", "model": call.name, **asdict(choice)}
