"""`tokentree extract`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .. import Completion, InputError
from . import display
from .files import parse_json, read_prompt, read_text
from .flags import BeamFlags, DecodingFlags, ModelFlags, ThinkFlags, with_groups
from .gold import NO_ANSWER, Comparison
from .rows import InputRow, as_text, column_key
from .sheet import Result, ResultColumns
from .table import Job, TableFlags

_ADDED = "value", "confidence", "fields", "error", "setup"
_MAX_PROPERTY_COLUMNS = 200


@with_groups
def extract(
    table: TableFlags,
    thinking: ThinkFlags,
    decoding: DecodingFlags,
    beams: BeamFlags,
    loading: ModelFlags,
    schema: Annotated[str, Option(help="A JSON Schema: a file, or the JSON itself.")],
    text: Annotated[str | None, Argument(help="With --input, a template such as '{subject}: {body}'.")] = None,
    instruction: Annotated[str, Option(help="What to extract, beyond the schema's descriptions.")] = "",
    piece_tokens: Annotated[
        int | None, Option(help="The size of a long text's pieces.  [default: 128; 64 for entities]")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print each field's span and confidence too.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no statistics.")] = False,
) -> None:
    """Turn a text, or each row of a file, into a JSON record whose quotes are exact."""
    path = None if schema.lstrip().startswith("{") else Path(schema)
    described = parse_json(read_text(path) if path else schema, "the schema")
    if not isinstance(described, dict):
        raise InputError("a schema is a JSON object")
    table.check(path)
    options = decoding.options(**asdict(beams), **thinking.options()) | {"instruction": instruction}
    options |= {"piece_tokens": piece_tokens} if piece_tokens is not None else {}
    job = _Extract(text, described, options, table, loading)
    if table.source:
        job.run(table.source, as_json=as_json, quiet=quiet)
        return
    source = read_prompt(text)
    completion = loading.load().extract(source, described, **job.options)
    result = _result(completion)
    display.write_json({key: result[key] for key in _ADDED[:3]} if as_json else result["value"])
    if not quiet:
        display.note(display.summary(completion.stats))


class _Extract(Job):
    verb = "extracted"

    def __init__(
        self,
        template: str | None,
        schema: dict[str, Any],
        options: dict[str, Any],
        table: TableFlags,
        loading: ModelFlags,
    ) -> None:
        super().__init__(template, table, loading)
        self._schema = schema
        listed = schema.get("properties")
        self._properties = list(listed) if isinstance(listed, dict) else []
        examples = [(self._text(row), _example_answer(row, answer)) for row, answer in self.examples()]
        self.options: dict[str, Any] = options | {"examples": examples}
        settings = {name: value for name, value in self.options.items() if value and name != "lookup"}
        settings |= {name: options[name] for name in ("think", "seed") if name in options}
        columns = [f"value.{name}" for name in self._properties[:_MAX_PROPERTY_COLUMNS]]
        self.layout = ResultColumns([*columns, *_ADDED], _ADDED, [self.digest(json.dumps(schema), settings)])

    def answer(self, rows: Iterable[InputRow]) -> Iterator[Result | Exception]:
        texts: Any = (None if row.problem else self._text(row) for row in rows)
        completions = self.loading.load().extract_many(texts, self._schema, on_error="return", **self.options)
        return (one if isinstance(one, Exception) else _result(one) for one in completions)

    def compare(self, result: Result, gold: Any) -> dict[str, Comparison]:
        """The gold column holds the whole record as JSON, or the one property that it is named after."""
        named = [name for name in self._properties if column_key(name) == column_key(self.table.gold or "")]
        named = named or (self._properties if len(self._properties) == 1 else [])
        expected = _loosely(gold)
        if named and not (isinstance(expected, dict) and named[0] in expected):
            expected = {named[0]: gold}
        elif self._properties and not isinstance(expected, dict):
            raise InputError("its gold answer is not a JSON object, and the column is named after no property")
        value = _loosely(result.get("value"))
        failed = bool(result.get("error"))
        if not isinstance(expected, dict):
            return {"": _compared(expected, value, failed=failed)}
        given = value if isinstance(value, dict) else {}
        return {name: _compared(one, given.get(name), failed=failed) for name, one in expected.items()}

    def _text(self, row: InputRow) -> str:
        return str(self.template.fill(row.values))


def _compared(gold: Any, given: Any, *, failed: bool) -> Comparison:
    items = None
    if isinstance(listed := _loosely(gold), list):
        items = Counter(map(_label, listed)), Counter(map(_label, given if isinstance(given, list) else ()))
    return Comparison(_label(gold), NO_ANSWER if failed else _label(given), items=items)


def _result(completion: Completion) -> Result:
    value = json.loads(completion.text)
    fields = {
        pointer: {
            "span": field.span,
            "confidence": None if field.confidence is None else round(field.confidence, 4),
        }
        for pointer, field in completion.fields.items()
    }
    known = [field["confidence"] for field in fields.values() if field["confidence"] is not None]
    columns = {f"value.{name}": one for name, one in value.items()} if isinstance(value, dict) else {}
    return {"value": value, "confidence": min(known, default=None), "fields": fields, **columns}


def _loosely(cell: Any) -> Any:
    """A cell's JSON value, or its text if it is not JSON."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return cell


def _example_answer(row: InputRow, cell: Any) -> Any:
    if isinstance(cell, str) and isinstance(_loosely(cell), str) and cell.lstrip().startswith(("{", "[")):
        raise InputError(f"--examples, line {row.line}: its answer is not valid JSON")
    return _loosely(cell)


def _label(value: Any) -> str:
    """The same text for answers that count as equal: 2 and "2.0", TRUE and true, or lists in another order."""
    if isinstance(value, str):
        value = _loosely(value.lower() if value.lower() in ("true", "false") else value.strip())
    if isinstance(value, list):
        return f"[{', '.join(sorted(map(_label, value)))}]"
    if isinstance(value, dict):
        return json.dumps({name: _label(one) for name, one in value.items()}, sort_keys=True, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return as_text(value) or "null"
