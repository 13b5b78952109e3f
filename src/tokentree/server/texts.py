"""`/v1/edit` and `/v1/extract`, which take a text and write their own prompt for it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field, StrictInt

from .. import Completion
from ..options import Options
from .call import Call
from .completions import ending, usage
from .fields import OptionsBody
from .limits import MAX_EXAMPLES, check_text, within_limits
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


def edit(call: Call, request: EditRequest) -> Json:
    """Edit a text as an instruction says."""
    check_text(request.snippet or "", "snippet")
    keywords = _keywords(call, request) | request.sent("snippet", "scope", "filename", "check")
    return _answer(call, "edit", call.model.edit(request.text, request.instruction, **keywords), _edited)


def extract(call: Call, request: ExtractRequest) -> Json:
    """Extract a record from a text, with quotes and confidence."""
    keywords = _keywords(call, request) | request.sent("instruction", "examples", "piece_tokens")
    return _answer(call, "extraction", call.model.extract(request.text, **keywords), _record)


def _keywords(call: Call, request: TextRequest) -> Json:
    check_text(request.text, "text")
    check_text(request.instruction, "instruction")
    keywords = call.salted(call.with_defaults(request.given(Options)))
    options = within_limits(keywords)
    if options.logprobs is not None or options.trace:
        name = "trace" if options.trace else "logprobs"
        raise Rejection(400, f"this route has no place for {name}; leave it out", name)
    return keywords


def _answer(call: Call, kind: str, result: Completion, shape: Callable[[Any], Json]) -> Json:
    call.count([result.stats])
    answer = {"object": kind, "model": call.name, **shape(result), **ending(result)}
    if len(result.alternatives) > 1:
        answer["alternatives"] = [shape(one) | ending(one) for one in result.alternatives]
    return answer | {"reasoning": result.reasoning, "usage": usage(call.stats), "stats": asdict(call.stats)}


def _edited(sample: Any) -> Json:
    changes = [asdict(change) for change in sample.changes]
    return {"text": sample.text, "diff": sample.diff, "changes": changes, "parts": sample.parts}


def _record(sample: Completion) -> Json:
    """`ending` fills in `fields`, unless the record is empty."""
    return {"text": sample.text, "value": sample.value, "fields": {}}
