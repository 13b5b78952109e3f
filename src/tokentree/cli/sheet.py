"""A file of results: written a row at a time, and picked up again after an interruption."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import portalocker

from .. import InputError
from . import display
from .files import MAX_ROW
from .rows import FORMATS, InputRow, InputRows, as_text

_DIGITS = r"(?:\d{1,3}(?:[,.'’ \u00a0\u202f]\d{2,3})+|\d+)(?:[.,]\d*)?|[.,]\d+"
_NUMBER = re.compile(rf"[-+]?[$€£¥]?(?:{_DIGITS})(?:[eE][-+]?\d+)?(?:[ \u00a0\u202f]?[%$€£¥])?")

Result = dict[str, Any]
"""What a command adds to a row, by column or key."""


def harmless(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, rather than running it."""
    risky = cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell.strip(" ")) else cell


class ResultColumns(NamedTuple):
    """What a command adds to each row. `error` and `setup` are among them."""

    columns: Sequence[str]
    """In CSV and TSV."""
    keys: Sequence[str]
    """In JSON Lines."""
    setups: Sequence[str]
    """This run's digest, then any other that rows of the same run may have. It keeps two runs from being mixed."""


def writes_json(path: Path | None, *, by_default: bool) -> bool:
    suffix = path.suffix.lower() if path else ""
    if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InputError(f"cannot write {suffix} files; name the output .csv, .tsv or .jsonl")
    return FORMATS[suffix] == "json" if suffix in FORMATS else by_default


def open_output(stack: ExitStack, path: Path | None) -> BinaryIO | None:
    """A regular file is locked until it is closed or its process dies. A pipe or a device is not readable."""
    if path is None or (path.exists() and not path.is_file()):
        return stack.enter_context(path.open("ab")) if path else None
    file = stack.enter_context(path.open("a+b"))
    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        raise InputError(f"another run is writing {path}; wait for it, or name another output") from None
    except portalocker.LockException as error:
        display.note(f"The output cannot be locked ({error}), so start no second run on it.")
    return file


class Sheet:
    """Nothing in the file changes before `start`. Without a file, rows go to standard output."""

    def __init__(
        self, file: BinaryIO | None, rows: InputRows, columns: Sequence[str] | None, layout: ResultColumns
    ) -> None:
        """`columns` are the input's, or `None` to write JSON Lines."""
        self._file = file
        self._rows = rows
        self._layout = layout
        self._json = columns is None
        self._delimiter = "\t" if file and file.name.lower().endswith((".tsv", ".tab")) else ","
        self._use(rows.columns if columns is None else columns)
        self._kept = 0
        self.guarded = 0
        """How many of the cells written have gained an apostrophe."""

    def resume(self) -> Iterator[tuple[InputRow, Result]]:
        """Take from the input each row that the file already has, and yield it with its result."""
        if not (file := self._file) or not file.readable() or not self._read_header(file):
            return
        for number, record in enumerate(self._records(file), 1):
            try:
                if not (ahead := self._rows.peek(1)):
                    raise ValueError("it goes on after the input's last row")
                if not record.endswith(b"\n") or (not self._json and record.count(b'"') % 2):
                    self._check_torn(record, ahead[0])
                    return
                result = self._check(record.decode(), ahead[0])
            except (ValueError, csv.Error, RecursionError) as error:
                raise _foreign(file, f"at its row {number}, {error}") from None
            self._kept += len(record)
            yield next(iter(self._rows)), result

    def start(self) -> None:
        """Drop what `resume` did not keep, and write the header if it is missing."""
        if self._file and self._file.readable():
            self._file.truncate(self._kept)
        if not self._kept:
            self._emit(self._header)

    def write(self, row: InputRow, result: Result) -> None:
        result = result | {"setup": self._layout.setups[0]}
        if self._json:
            keys = (key for key in self._layout.keys if key in result or key in self._layout.columns)
            added = {self._prefix + key: result.get(key) for key in keys}
            self._emit(json.dumps(self._cells(row) | added, ensure_ascii=False) + "\n")
        else:
            cells = [*map(row.cells.get, self._columns), *map(result.get, self._layout.columns)]
            self.guarded += sum(harmless(text) != text for text in map(as_text, cells))
            self._emit(self._line(cells))

    def _use(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._prefix = ""
        taken = {name.lower() for name in columns}
        while any((self._prefix + name).lower() in taken for name in (*self._layout.columns, *self._layout.keys)):
            self._prefix += "tokentree_"
        added = [self._prefix + name for name in self._layout.columns]
        self._header = "" if self._json else self._line([*columns, *added])

    def _cells(self, row: InputRow) -> dict[str, Any]:
        """A late row of JSON Lines can bring a key that the results use. It is kept under another name."""
        cells = dict(row.cells)
        for key in (self._prefix + key for key in self._layout.keys):
            name = key
            while name in cells:
                name = f"input_{name}"
            if name != key:
                cells[name] = cells.pop(key)
        return cells

    def _line(self, cells: list[Any]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(harmless(as_text(cell)) for cell in cells)
        return line.getvalue()[:-2].encode(errors="backslashreplace").decode() + "\n"

    def _emit(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        if self._file:
            self._file.write(data)
            self._file.flush()
        else:
            display.write_bytes(data)

    def _read_header(self, file: BinaryIO) -> bool:
        """Whether the file has a whole header. Version 0.1.0 took its columns from the first rows only."""
        columns = self._columns
        for candidate in columns, self._rows.columns:
            self._use(candidate)
            header = self._header.encode()
            file.seek(0)
            start = file.read(len(header))
            if start == header:
                if missing := [name for name in columns if name not in candidate]:
                    display.note(f"{file.name} has no column for {', '.join(missing):.200}; --restart adds it.")
                self._kept = len(header)
                return True
            if header.startswith(start):
                self._use(columns)
                return False
        raise _foreign(file, "its header differs")

    def _records(self, file: BinaryIO) -> Iterator[bytes]:
        """The last may have been cut off in the writing."""
        lines, quotes = [], 0
        for line in iter(lambda: file.readline(64 * MAX_ROW), b""):
            lines.append(line)
            quotes += 0 if self._json else line.count(b'"')
            if line.endswith(b"\n") and quotes % 2 == 0:
                yield b"".join(lines)
                lines.clear()
        if lines:
            yield b"".join(lines)

    def _check_torn(self, record: bytes, row: InputRow) -> None:
        """Only the start of the row that comes next is ours to drop."""
        if self._json:
            first = {self._prefix + self._layout.keys[0]: 0}
            text = json.dumps(self._cells(row) | first, ensure_ascii=False).removesuffix("0}")
        else:
            text = self._line([*map(row.cells.get, self._columns), "x"]).removesuffix("x\n")
        # Version 0.1.0 put an apostrophe, and so quotes too, on more cells.
        written = record.translate(None, b"'\"")
        expected = text.encode(errors="backslashreplace").translate(None, b"'\"")
        agrees = expected.startswith(written) or written.startswith(expected)
        if not agrees or (self._json and not record.startswith(b"{")):
            raise ValueError("it holds something else")

    def _check(self, record: str, row: InputRow) -> Result:
        """The result in a whole record, which must be `row`'s."""
        if self._json:
            if not isinstance(written := json.loads(record), dict):
                raise ValueError("it is not a JSON object")
            result = {key: written.get(self._prefix + key) for key in self._layout.keys}
            cells = {name: cell for name, cell in self._cells(row).items() if name in row.cells}
            same = all(as_text(written.get(name)) == as_text(cell) for name, cell in cells.items())
        else:
            found = self._split(record)
            result = dict(zip(self._layout.columns, found[len(self._columns) :], strict=False))
            expected = self._split(self._line([*map(row.cells.get, self._columns), ""]))[:-1]
            same = found[: len(self._columns)] == expected
        if result.get("setup") not in self._layout.setups:
            raise ValueError("the model, the prompt or the options differ")
        if not same:
            raise ValueError("the input differs")
        return result

    def _split(self, record: str) -> list[str]:
        """The cells as they were before `harmless`."""
        cells = next(csv.reader([record], delimiter=self._delimiter))
        return [re.sub(r"^'(?=\s*[-=+@＝＋－＠]|[\t\r])", "", cell) for cell in cells]


def _foreign(file: BinaryIO, reason: str) -> InputError:
    return InputError(f"{file.name} exists and is not from this run ({reason}); pass --restart to replace it")
