"""`/v1/edit` and `/v1/extract`, which take a text and write their own prompt for it."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field, StrictInt

from .. import Completion
from ..options import Options
from .completions import ending, usage
from .exchange import Emit, Exchange
from .fields import OptionsBody, present
from .limits import MAX_EXAMPLES, check_text, within_limits
from .service import Service
from .wire import Json, Rejection


class TextRequest(OptionsBody):
    text: str
    instruction: str = ""


class EditRequest(TextRequest):
    snippet: str | None = Field(default=None, description="An abbreviated edit to merge in.")
    scope: str | tuple[StrictInt, StrictInt] | None = Field(
        default=None, description="auto, whole, a definition's name, or the first and last line."
    )
    filename: str | None = Field(default=None, max_length=4096, description="Only tells the language.")
    check: bool | None = Field(default=None, description="False skips the guards.")


class ExtractRequest(TextRequest):
    json_schema: Json = Field(alias="schema")
    examples: Annotated[list[tuple[str, Any]], Field(fail_fast=True, max_length=MAX_EXAMPLES)] | None = None
    piece_tokens: StrictInt | None = None


class _OnText(Exchange[Completion]):
    kind: str

    def __init__(self, service: Service, request: TextRequest) -> None:
        super().__init__(service, request.timeout)
        self.request = request
        self._keywords: Json = {}

    @abstractmethod
    async def call(self, keywords: Json) -> Completion: ...

    @abstractmethod
    def fields(self, sample: Any) -> Json: ...

    def prepare(self) -> None:
        for name in "text", "instruction", "snippet":
            check_text(getattr(self.request, name, None) or "", name)
        self._keywords = self.salted(self.service.with_defaults(self.request.given(Options)))
        options = within_limits(self._keywords)
        if options.logprobs is not None or options.trace:
            name = "trace" if options.trace else "logprobs"
            raise Rejection(400, f"this route has no place for {name}; leave it out", name)

    async def run(self, emit: Emit) -> Completion:
        result = await self.call(self._keywords)
        self.count([result.stats])
        return result

    def whole(self, result: Completion) -> Json:
        answer = {"object": self.kind, "model": self.service.name, **self.fields(result), **ending(result)}
        if len(result.alternatives) > 1:
            answer["alternatives"] = [self.fields(one) | ending(one) for one in result.alternatives]
        return answer | {"reasoning": result.reasoning, "usage": usage(self.stats), "stats": asdict(self.stats)}


class Edit(_OnText):
    kind = "edit"

    async def call(self, keywords: Json) -> Completion:
        request = self.request
        own = present({name: getattr(request, name) for name in ("snippet", "scope", "filename", "check")})
        return await self.service.model.aio.edit(request.text, request.instruction, **own, **keywords)

    def fields(self, sample: Any) -> Json:
        changes = [asdict(change) for change in sample.changes]
        return {"text": sample.text, "diff": sample.diff, "changes": changes, "parts": sample.parts}


class Extract(_OnText):
    kind = "extraction"

    async def call(self, keywords: Json) -> Completion:
        request = self.request
        own: Json = {"instruction": request.instruction, "examples": request.examples or ()}
        own |= present({"piece_tokens": request.piece_tokens})
        result: Completion = await self.service.model.aio.extract(request.text, **own, **keywords)
        return result

    def fields(self, sample: Completion) -> Json:
        """`ending` fills in `fields`, unless the record is empty."""
        return {"text": sample.text, "value": sample.value, "fields": {}}
