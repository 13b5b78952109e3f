"""Rows from CSV, TSV, JSON Lines or plain lines, as people save them, read in constant memory."""

import csv
import io
import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from ..errors import InputError
from .files import marked_encoding

MAX_ROW = 1 << 20
"""Characters."""
_HEAD = 50  # Lines in which to look for the header.
_FORMATS = {".csv": "table", ".tsv": "table", ".tab": "table", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
_BINARY = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"%PDF"

Line = tuple[int, str]


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, Any]
    values: dict[str, str]
    """By the names that the template uses."""
    problem: str = ""


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _lines(file: io.BufferedReader, name: str, encoding: str | None) -> Iterator[Line]:
    start = file.peek(4096)[:4096]
    known = marked_encoding(start) or encoding
    if start.startswith(_BINARY) or (not known and b"\0" in start):
        raise InputError(f"{name} is not a text file; save it as CSV")
    try:
        text = io.TextIOWrapper(file, known or "utf-8", "replace" if known else "surrogateescape", newline="")
    except LookupError:
        raise InputError(f"unknown encoding {known!r}") from None
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
        rest = line
        while len(rest) > MAX_ROW and not rest.endswith(("\n", "\r")):
            rest = text.readline(MAX_ROW + 1)
        try:
            line.encode()
        except UnicodeEncodeError:  # Decided line by line, since such a byte may first come after a million rows.
            line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
        yield number, line.removeprefix("\ufeff")
    text.detach()


def _records(lines: Iterable[Line], delimiter: str) -> Iterator[tuple[int, list[str], str]]:
    """Each record's first line, cells and problem. A quote that never closes spoils only its own line."""
    source, again, used = iter(lines), deque[Line](), list[Line]()

    def feed() -> Iterator[str]:
        size = 0
        while size <= MAX_ROW and (line := again.popleft() if again else next(source, None)):
            used.append(line)
            size += len(line[1])
            yield line[1]

    csv.field_size_limit(2 * MAX_ROW + 2)
    while True:
        used.clear()
        problem = ""
        try:
            cells = next(csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True), None)
        except csv.Error:
            again.extendleft(reversed(used[1:]))
            text = used[0][1].rstrip("\r\n")
            cells = text.split(delimiter) if delimiter == "\t" else next(csv.reader([text], delimiter=delimiter))
            problem = "a quote is never closed" if delimiter != "\t" and text.count('"') % 2 else ""
        if cells is None:
            return
        if len(used[0][1]) > MAX_ROW:
            cells, problem = [], f"the row is longer than {MAX_ROW:,} characters"
        if problem or any(cell.strip() for cell in cells):
            yield used[0][0], cells, problem


class Rows:
    """`fields` are the names that the template uses. Columns match them whatever their letter case."""

    def __init__(self, file: io.BufferedReader, name: str, fields: Sequence[str], encoding: str | None) -> None:
        self._name = name
        self._fields = fields
        lines = _lines(file, name, encoding)
        head = list(islice(lines, _HEAD))
        while head and not any(text.strip(" \t\r\n,;") for _, text in head):
            head = list(islice(lines, _HEAD))
        if not head:
            raise InputError(f"{name} has no rows")
        self.format = _FORMATS.get(name[name.rfind(".") :].lower(), "")
        first = next(text.strip() for _, text in head if text.strip(" \t\r\n,;"))
        header = self._find_header(head)
        if not self.format:
            is_json = first.startswith("{") and first.endswith("}")
            self.format = "json" if is_json else "table" if header and len(header[2]) > 1 else "lines"
        self.columns: list[str]
        self.rows: Iterator[Row]
        if self.format == "json":
            if first in ("[", "{") or first.startswith("[{"):
                raise InputError(f"{name} is one JSON document; convert it to JSON Lines, one object on each line")
            rows = (self._json_row(*line) for line in chain(head, lines) if line[1].strip())
            sample = list(islice(rows, _HEAD))
            if all(row.problem for row in sample):
                raise InputError(f"{name}, line {sample[0].line}: {sample[0].problem}")
            self.columns = list(dict.fromkeys(key for row in sample if not row.problem for key in row.cells))
            self.rows = chain(sample, rows)
        elif self.format == "lines" and len(set(map(_key, fields))) == 1:
            self.columns = [fields[0] or "text"]
            self.rows = (self._plain_row(*line) for line in chain(head, lines) if line[1].strip())
        elif header:
            delimiter, start, cells = header
            self.columns = self._name_columns(cells)
            records = _records(chain(head, lines), delimiter)
            self.rows = (self._table_row(*record, delimiter) for record in records if record[0] > start)
        else:
            wanted = " and ".join(f"{{{field}}}" for field in fields)
            raise InputError(f"{name} has no header with a column for {wanted}; its first line is {first!r:.200}")

    def _find_header(self, head: list[Line]) -> tuple[str, int, list[str]] | None:
        """The first record that has every field, under the delimiter that splits it most."""
        found = []
        for delimiter in "\t,;|" if self._name.lower().endswith((".tsv", ".tab")) else ",;\t|":
            for number, cells, _ in _records(head, delimiter):
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells and {*map(_key, self._fields)} - {""} <= {*map(_key, cells)}:
                    found.append((delimiter, number, cells))
                    break
        return max(found, key=lambda header: len(header[2]), default=None)

    def _name_columns(self, cells: list[str]) -> list[str]:
        columns: list[str] = []
        for at, cell in enumerate(cells, 1):
            name = cell.strip()
            repeated = _key(name) in map(_key, columns)
            if repeated and _key(name) in map(_key, self._fields):
                raise InputError(f"{self._name} has two columns named {name!r}; rename one")
            columns.append(f"{name or 'column'} {at}" if repeated or not name else name)
        if "" in self._fields and len(columns) > 1:
            raise InputError(
                f"say which column the prompt uses, as in {{{columns[0]}}}; there are: {', '.join(columns)}"
            )
        return columns

    def _row(self, line: int, cells: dict[str, Any], problem: str = "") -> Row:
        by_key = {_key(name): value for name, value in cells.items()}
        if len(cells) == 1:
            by_key[""] = next(iter(cells.values()))
        values = {}
        for field in () if problem else self._fields:
            value = cells.get(field, by_key.get(_key(field)))
            if value is None:
                return Row(line, cells, {}, f"it has no value for {{{field}}}, only for {', '.join(cells):.200}")
            values[field] = as_text(value).replace("\r\n", "\n").replace("\r", "\n").strip()
        if not problem and not any(values.values()):
            problem = "its text is empty"
        return Row(line, cells, values, problem)

    def _plain_row(self, line: int, text: str) -> Row:
        if len(text) > MAX_ROW:
            return Row(line, {}, {}, f"the row is longer than {MAX_ROW:,} characters")
        return self._row(line, {self.columns[0]: text.rstrip("\r\n")})

    def _table_row(self, line: int, cells: list[str], problem: str, delimiter: str) -> Row:
        width = len(self.columns)
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) > width:
            problem = problem or (f"it has {len(cells)} cells, and the header {width}" if width > 1 else "")
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :])]
        return self._row(line, dict(zip(self.columns, cells, strict=False)), problem)

    def _json_row(self, line: int, text: str) -> Row:
        try:
            cells = json.loads(text)
        except (ValueError, RecursionError) as error:
            reason = f"longer than {MAX_ROW:,} characters" if len(text) > MAX_ROW else f"not valid JSON ({error})"
            return Row(line, {}, {}, f"the row is {reason}")
        if isinstance(cells, str):
            cells = {self._fields[0] or "text": cells}
        return (
            self._row(line, cells) if isinstance(cells, dict) else Row(line, {}, {}, "the row is not a JSON object")
        )


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
