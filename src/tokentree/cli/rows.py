"""Rows from CSV, TSV, JSON Lines or plain lines, as people save them, read in constant memory."""

import csv
import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, tee
from typing import Any, BinaryIO, NamedTuple

from .. import InputError
from .files import MAX_ROW, Line, read_lines

_NO_HEADER = "If it has no header, name its columns, as in --columns label,text"
_TOO_LONG = f"the row is longer than {MAX_ROW:,} characters"
_HEAD = 50  # Lines in which to look for the header.
FORMATS = {".csv": "table", ".tsv": "table", ".tab": "table", ".jsonl": "json", ".ndjson": "json", ".json": "json"}

csv.field_size_limit(64 * MAX_ROW)  # Rows have limits of our own, and those of an output hold results too.


@dataclass(frozen=True)
class InputRow:
    line: int
    cells: dict[str, Any]
    values: dict[str, str]
    """By the names that the template uses, exactly as the file has them."""
    problem: str = ""

    def get(self, name: str) -> Any:
        """The cell in the column `name`, whatever its letter case."""
        if name in self.cells:
            return self.cells[name]
        return next((value for column, value in self.cells.items() if column_key(column) == column_key(name)), None)

    def has(self, name: str) -> bool:
        return self.get(name) not in (None, "")

    @property
    def tidy(self) -> dict[str, str]:
        return {name: tidy(text) for name, text in self.values.items()}


class _Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]


def _stripped(cells: list[str]) -> list[str]:
    """Without the empty ones at the end."""
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def tidy(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def column_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _records(lines: Iterable[Line], delimiter: str, width: int = 0) -> Iterator[tuple[int, list[str], str]]:
    """Each record's first line, cells and problem. A quote that never closes spoils only its own line."""
    source, again, used = iter(lines), deque[Line](), list[Line]()

    def feed() -> Iterator[str]:
        size = 0
        while size <= MAX_ROW and (line := again.popleft() if again else next(source, None)):
            used.append(line)
            size += len(line[1])
            yield line[1]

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
        else:
            if cells and delimiter == "\t" and _quotes_are_text(used, cells, width):
                again.extendleft(reversed(used[1:]))
                cells = used[0][1].rstrip("\r\n").split(delimiter)
        if cells is None:
            return
        if len(used[0][1]) > MAX_ROW:
            cells, problem = [], _TOO_LONG
        if problem or any(cell.strip() for cell in cells):
            yield used[0][0], cells, problem


def _quotes_are_text(lines: list[Line], cells: list[str], width: int) -> bool:
    """Most programs write TSV without quoting. Then a pair of quotes seems to join whole rows or cells."""
    whole_rows = width > 1 and all(text.count("\t") + 1 >= width for _, text in (lines[0], lines[-1]))
    return whole_rows and (len(lines) > 1 or len(cells) < width)


class InputRows:
    """`fields` are the names that the template uses. Columns match them whatever their letter case.

    The field without a name is the only column that is not `gold`, or else the one called `usual`.
    `columns` are for a table that has no header.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        fields: Sequence[str],
        encoding: str | None,
        *,
        gold: str = "",
        usual: str = "",
        columns: Sequence[str] = (),
    ) -> None:
        self.name = name
        self._fields = fields
        self._gold = gold
        self._usual = usual
        lines = read_lines(file, name, encoding)
        head = list(islice(lines, _HEAD))
        while head and not any(text.strip(" \t\r\n,;") for _, text in head):
            head = list(islice(lines, _HEAD))
        if not head:
            raise InputError(f"{name} has no rows")
        self.format = FORMATS.get(name[name.rfind(".") :].lower(), "")
        first = next(text.strip() for _, text in head if text.strip(" \t\r\n,;"))
        header = self._given_header(head, columns) if columns else self._find_header(head)
        self._is_guessed = not self.format
        if columns:
            self.format = "table"
        elif not self.format and first.startswith("{") and first.endswith("}"):
            self.format = "json"
        elif not self.format:
            self.format = "table" if header and self._is_table(head, header) else "lines"
        self.columns: list[str]
        """For JSON Lines, the keys of the first rows."""
        self._rest: Iterator[InputRow]
        if self.format == "json":
            if first in ("[", "{") or first.startswith("[{"):
                raise InputError(f"{name} is one JSON document; convert it to JSON Lines, one object on each line")
            rows = (self._json_row(*line) for line in chain(head, lines) if line[1].strip())
            sample = list(islice(rows, _HEAD))
            if all(row.problem for row in sample):
                raise InputError(f"{name}, line {sample[0].line}: {sample[0].problem}")
            self.columns = list(dict.fromkeys(key for row in sample if not row.problem for key in row.cells))
            self._rest = chain(sample, rows)
        elif self.format == "lines" and len(set(map(column_key, fields))) == 1:
            self.columns = [fields[0] or "text"]
            self._rest = (self._plain_row(*line) for line in chain(head, lines) if line[1].strip())
        elif header:
            self.columns = self._name_columns(header.cells)
            records = _records(chain(head, lines), header.delimiter, len(header.cells))
            self._rest = (self._table_row(*one, header.delimiter) for one in records if one[0] > header.line)
        else:
            wanted = " and ".join(f"{{{field}}}" for field in fields)
            raise InputError(
                f"{name} has no header with a column for {wanted}; its first line is {first!r:.200}. {_NO_HEADER}"
            )

    def peek(self, count: int) -> list[InputRow]:
        """The next rows, without taking them."""
        self._rest, ahead = tee(self._rest)
        return list(islice(ahead, count))

    def __iter__(self) -> Iterator[InputRow]:
        return self._rest

    def _find_header(self, head: list[Line]) -> _Header | None:
        """The first record that has every field, under the delimiter that splits it most.

        A field without a name is in any record, so a title is told from the header by the other known names.
        """
        named, found = {*map(column_key, self._fields)} - {""}, []
        for delimiter in self._delimiters():
            records = [_Header(delimiter, line, _stripped(cells)) for line, cells, _ in _records(head, delimiter)]
            fitting = [one for one in records if one.cells and named <= {*map(column_key, one.cells)}]
            if not named:
                fitting = [one for one in fitting if len(one.cells) > 1 and self._has_known_name(one)] or fitting
            found += fitting[:1]
        return max(found, key=lambda header: (self._has_known_name(header), len(header.cells)), default=None)

    def _given_header(self, head: list[Line], columns: Sequence[str]) -> _Header:
        """Under the delimiter that gives the most records just these columns."""
        for field in self._fields:
            if field and column_key(field) not in map(column_key, columns):
                raise InputError(f"--columns has no name for {{{field}}}")
        fitting = {
            one: sum(len(cells) == len(columns) for _, cells, _ in _records(head, one, len(columns)))
            for one in self._delimiters()
        }
        if self.format == "json" or not any(fitting.values()):
            raise InputError(f"{self.name} is not a table with the {len(columns)} columns that --columns names")
        return _Header(max(fitting, key=fitting.__getitem__), 0, list(columns))

    def _delimiters(self) -> str:
        return "\t,;|" if self.name.lower().endswith((".tsv", ".tab")) else ",;\t|"

    def _has_known_name(self, header: _Header) -> bool:
        known = {*map(column_key, (*self._fields, self._usual, self._gold))} - {""}
        return not known.isdisjoint(map(column_key, header.cells))

    def _is_table(self, head: list[Line], header: _Header) -> bool:
        """For a file whose name does not say. Plain lines have commas too, but not equally many."""
        records = list(_records(head, header.delimiter))
        if self._has_known_name(header):
            return len(header.cells) > 1 or header.line == records[0][0]
        widths = [len(cells) for _, cells, problem in records if not problem]
        return len(header.cells) > 1 and len(widths) > 1 and len(set(widths)) == 1

    def _name_columns(self, cells: list[str]) -> list[str]:
        columns: list[str] = []
        for at, cell in enumerate(cells, 1):
            name = cell.strip()
            repeated = column_key(name) in map(column_key, columns)
            if repeated and column_key(name) in map(column_key, self._fields):
                raise InputError(f"{self.name} has two columns named {name!r}; rename one")
            columns.append(f"{name or 'column'} {at}" if repeated or not name else name)
        if "" in self._fields and self._unnamed_column(columns) is None:
            plain = f". {_NO_HEADER}" + ", or write {line} for each whole line" * self._is_guessed
            raise InputError(
                f"say which column the prompt uses, as in {{{columns[0]}}}; there are: {', '.join(columns)}{plain}"
            )
        return columns

    def _unnamed_column(self, columns: Iterable[str]) -> str | None:
        found = [name for name in columns if not self._gold or column_key(name) != column_key(self._gold)]
        if len(found) > 1:
            found = [name for name in found if self._usual and column_key(name) == self._usual]
        return found[0] if found else None

    def _row(self, line: int, cells: dict[str, Any], problem: str = "") -> InputRow:
        row, values = InputRow(line, cells, {}), {}
        for field in () if problem else self._fields:
            value = row.get(field or self._unnamed_column(cells) or "")
            if value is None:
                others = ", ".join(name for name, cell in cells.items() if cell is not None)
                return InputRow(line, cells, {}, f"it has no value for {{{field}}}, only for {others:.200}")
            values[field] = as_text(value)
        if values and not any(map(str.strip, values.values())):
            problem = "its text is empty"
        return InputRow(line, cells, values, problem)

    def _plain_row(self, line: int, text: str) -> InputRow:
        if len(text) > MAX_ROW:
            return InputRow(line, {}, {}, _TOO_LONG)
        return self._row(line, {self.columns[0]: text.rstrip("\r\n")})

    def _table_row(self, line: int, cells: list[str], problem: str, delimiter: str) -> InputRow:
        width = len(self.columns)
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) > width:
            problem = problem or (f"it has {len(cells)} cells, and the header {width}" if width > 1 else "")
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :])]
        return self._row(line, dict(zip(self.columns, cells, strict=False)), problem)

    def _json_row(self, line: int, text: str) -> InputRow:
        try:
            cells = json.loads(text)
        except (ValueError, RecursionError) as error:
            problem = _TOO_LONG if len(text) > MAX_ROW else f"the row is not valid JSON ({error})"
            return InputRow(line, {}, {}, problem)
        if isinstance(cells, str):
            cells = {next(iter(self._fields), "") or "text": cells}
        if not isinstance(cells, dict):
            return InputRow(line, {}, {}, "the row is not a JSON object")
        return self._row(line, cells)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
