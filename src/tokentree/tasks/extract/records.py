"""`extract` and `extract_many`, composed of a model's public methods."""

import json
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from ...constraints.formats import Schema
from ...deadline import time_limit
from ...errors import ConstraintError, ContextError, Error, IncompleteError, InputError, utf8
from ...options import Options, Request, check_many
from ...results import Completion
from ..examples import numbered
from ..language_model import LanguageModel, count_tokens
from .joining import join
from .pieces import cut, lists_in, usual_size, without_minimum
from .prompt import Prompter

MAX_TOKENS = 2048
"""The default for one record, or for one piece of a long text."""
_REASONING_TOKENS = 16_384  # Added to that where `think` sets no limit.
_LEAST_PIECE = 16
_MOMENT = 1e-9  # A timeout that is over at once.
_OWN_OPTIONS = "regex", "grammar", "choices", "schema", "sources", "suffix", "tools"

Pieces = list[tuple[int, str]]


def extract(model: LanguageModel, text: str, schema: Any, **options: Any) -> Completion:
    (result,) = extract_many(model, [text], schema, on_error="raise", **options)
    assert isinstance(result, Completion)
    return result


def extract_many(
    model: LanguageModel, texts: Iterable[str | Request], schema: Any, *, on_error: str = "raise", **options: Any
) -> Iterator[Completion | Exception]:
    """A record that is cut short is an error here, since it has no value."""
    check_many(texts, "texts", on_error)
    return _Extractor(model, schema, **options).run(texts, on_error)


def _refuse_own(options: Mapping[str, Any]) -> None:
    if given := [name for name in _OWN_OPTIONS if options.get(name) not in (None, (), [])]:
        raise InputError(f"{given[0]} does not go with extract; use generate with a prompt of your own")


def _token_limit(keywords: Mapping[str, Any]) -> int:
    """The caller's `max_tokens`, or else room for a record and the reasoning before it."""
    options = Options.parse(keywords)
    if "max_tokens" in options.model_fields_set:
        return options.max_tokens
    if options.think is True or options.think == "auto":
        return MAX_TOKENS + _REASONING_TOKENS
    return MAX_TOKENS + int(options.think or 0)


class _Extractor:
    def __init__(
        self,
        model: LanguageModel,
        schema: Any,
        instruction: str = "",
        examples: Iterable[tuple[str, Any]] = (),
        piece_tokens: int | None = None,
        **options: Any,
    ) -> None:
        _refuse_own(options)
        if schema is None:
            raise InputError("extract needs a schema: a JSON Schema, or a type that Pydantic knows")
        utf8(instruction, "the instruction")
        self._model = model
        self._schema = schema
        self._format = Schema(schema, None)
        self._options = {key: one for key, one in options.items() if one is not None}
        self._limit = _token_limit(self._options)
        answered = [self._example(*one) for one in numbered(examples or (), "a text and its record")]
        self._prompter = Prompter(model, self._format.source, instruction, answered)
        self._lists = lists_in(self._format.compiled)
        self._piece_tokens = self._piece_size(piece_tokens)

    def run(self, texts: Iterable[str | Request], on_error: str) -> Iterator[Completion | Exception]:
        plans: deque[Pieces | Error] = deque()

        def requests() -> Iterator[Request | None]:
            for one in texts:
                text, more = (one.prompt, one.options) if isinstance(one, Request) else (one, {})
                options, began = self._options | more, time.monotonic()
                try:
                    _refuse_own(more)
                    limit = _token_limit(options) if more else self._limit
                    with time_limit(options.get("timeout")):
                        pieces = self._pieces(text, options)
                except Error as error:
                    plans.append(error)
                    yield None  # It keeps the text's place in the order, and fails at once.
                    continue
                plans.append(pieces)
                schema = self._schema if len(pieces) == 1 else self._piece_schema()
                for _, piece in pieces:
                    own = {"schema": schema, "sources": [piece], "max_tokens": limit, "show_schema": False}
                    if len(pieces) > 1 and options.get("timeout"):  # It is for the whole text.
                        own["timeout"] = max(began + options["timeout"] - time.monotonic(), _MOMENT)
                    yield Request(self._prompter.messages(piece), **more | own)

        results = self._model.generate_many(requests(), on_error="return", **self._options)
        for first in results:
            plan = plans.popleft()
            try:
                if isinstance(plan, Error):
                    raise plan
                yield self._record(plan, [first, *(next(results) for _ in plan[1:])])
            except Error as error:
                if on_error == "raise":
                    raise
                yield error

    def _example(self, number: int, text: str, record: Any) -> tuple[str, str]:
        """The text, and the record as the model would write it."""
        utf8(text, f"the text of example {number}")
        try:
            record = to_jsonable_python(record, by_alias=True)
        except PydanticSerializationError as error:
            raise InputError(f"the record of example {number} is not JSON: {error}") from None
        answer = json.dumps(self._format.compiled.in_order(record), ensure_ascii=False)
        if problem := Schema(self._schema, [text]).problem(answer):
            raise InputError(f"example {number} breaks the schema: {problem}")
        return text, answer

    def _pieces(self, text: Any, options: Mapping[str, Any]) -> Pieces:
        size = len(utf8(text, "the text"))
        is_whole = (options.get("n") or 1) > 1 or options.get("trace")  # Pieces have no alternatives and no trace.
        if not self._piece_tokens or size <= self._piece_tokens or is_whole:
            return [(0, text)]
        return cut(text, self._piece_tokens, partial(count_tokens, self._model)) or [(0, "")]

    def _piece_size(self, asked: object) -> int:
        """0 if texts are not cut. A list can be longer than its text, so a piece takes only a third of the room."""
        if asked is not None and (not isinstance(asked, int) or asked < _LEAST_PIECE):
            raise InputError(f"piece_tokens must be a whole number of at least {_LEAST_PIECE}, not {asked!r:.40}")
        if asked and not self._lists:
            raise InputError("piece_tokens needs a schema that is a list, or an object of nothing but lists")
        if not self._lists or not self._model.context:
            return asked or 0
        return max(min(asked or usual_size(self._lists.values()), self._prompter.room() // 3), 0)

    def _piece_schema(self) -> Any:
        has_minimum = any(case.least("minItems") for case in (self._lists or {}).values())
        return without_minimum(self._format.source) if has_minimum else self._schema

    def _record(self, pieces: Pieces, parts: list[Completion | Exception]) -> Completion:
        completions = []
        for part in parts:
            if isinstance(part, ContextError) and not self._lists:
                raise ContextError(f"{part}. Only a schema that is a list lets a text be read in pieces") from None
            if isinstance(part, Exception):
                raise part
            if part.finish_reason == "length":
                advice = "raise max_tokens, or the context if that is full"
                raise IncompleteError(
                    f"the record was cut short after {len(part.tokens):,} tokens; {advice}", part.text
                )
            completions.append(part)
        if len(pieces) == 1 and not pieces[0][0]:
            self._format.read(completions[0].text)
            return completions[0]
        assert self._lists
        whole = join(self._lists, pieces, completions)
        if problem := self._format.problem(whole.text):
            raise ConstraintError(f"the text was read in {len(pieces)} pieces, and together they fail: {problem}")
        whole = replace(whole, _read=self._format.read)
        return replace(whole, alternatives=[whole])
