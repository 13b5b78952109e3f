"""The results of `choose --input`: written a row at a time, and picked up again after an interruption."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import InputError
from ..results import Choice
from . import display
from .rows import MAX_ROW, Row, Rows, as_text

_ADDED = "choice", "probability", "mass", "error", "setup"
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def harmless(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, rather than running it."""
    risky = cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell


class Sheet:
    """`setup` identifies the model, prompt and options. Each row holds it, so two runs are never mixed."""

    def __init__(self, path: Path | None, rows: Rows, setup: str, *, as_json: bool) -> None:
        self._path = path
        self._rows = rows
        self._setup = setup
        suffix = path.suffix.lower() if path else ""
        if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
            raise InputError(f"cannot write {suffix} files; name the output .csv, .tsv or .jsonl")
        self._delimiter = "\t" if suffix in (".tsv", ".tab") else ","
        self._json = suffix in (".jsonl", ".ndjson", ".json") or (
            (as_json or rows.format == "json") and suffix not in (".csv", ".tsv")
        )
        self._prefix = ""
        while {self._prefix + name for name in (*_ADDED, "probabilities")} & {
            name.lower() for name in rows.columns
        }:
            self._prefix += "tokentree_"
        self._header = "" if self._json else self._line([*rows.columns, *(self._prefix + name for name in _ADDED)])
        self._kept = 0
        self._file: BinaryIO | None = None

    def resume(self) -> tuple[int, int]:
        """Skip the input rows that the output already has. Returns their number, and how many had errors."""
        if not self._path or not self._path.is_file():
            return 0, 0
        done = failed = 0
        with self._path.open("rb") as file:
            header = self._header.encode()
            if not header.startswith(start := file.read(len(header))):
                raise self._foreign("its header differs")
            self._kept = len(header) * (start == header)
            for record in self._records(file):
                row = next(self._rows.rows, None)
                try:
                    failed += self._check(record.decode(), row)
                except (ValueError, csv.Error, AttributeError) as error:
                    raise self._foreign(f"at its row {done + 1}, {error}") from None
                done, self._kept = done + 1, self._kept + len(record)
        return done, failed

    def __enter__(self) -> "Sheet":
        if self._path:
            self._file = self._path.open("ab")
            if self._path.is_file():
                self._file.truncate(self._kept)
        self._emit("" if self._kept else self._header)
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def write(self, row: Row, result: Choice | str) -> None:
        added: dict[str, Any] = dict.fromkeys(_ADDED) | {"setup": self._setup}
        if isinstance(result, str):
            added["error"] = f"line {row.line}: {result}"
        else:
            shares = {option: round(share, 4) for option, share in result.probabilities.items()}
            mass = result.mass and float(f"{result.mass:.3g}")
            added.update(choice=result.value, probability=shares.get(result.value), mass=mass)
            added.update({"probabilities": shares} if self._json else {})
        if self._json:
            whole = row.cells | {self._prefix + name: value for name, value in added.items()}
            self._emit(json.dumps(whole, ensure_ascii=False) + "\n")
        else:
            self._emit(self._line([*map(row.cells.get, self._rows.columns), *added.values()]))

    def _line(self, cells: list[Any]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(harmless(as_text(cell)) for cell in cells)
        return line.getvalue()[:-2].encode(errors="backslashreplace").decode() + "\n"

    def _emit(self, text: str) -> None:
        if not self._file and sys.stdout.isatty():
            display.write(text)
            return
        file = self._file or sys.stdout.buffer
        file.write(text.encode(errors="backslashreplace"))
        file.flush()

    def _records(self, file: BinaryIO) -> Iterator[bytes]:
        """Whole records only: the last may have been cut off in the writing."""
        record = b""
        for line in iter(lambda: file.readline(16 * MAX_ROW), b""):
            record += line
            if record.endswith(b"\n") and (self._json or record.count(b'"') % 2 == 0):
                yield record
                record = b""
        if record and self._json and not record.startswith(b"{"):
            raise self._foreign("it is not JSON Lines")

    def _check(self, record: str, row: Row | None) -> bool:
        if self._json:
            written = json.loads(record)
            error, setup = (written.get(self._prefix + name) for name in ("error", "setup"))
            same = row and all(as_text(written.get(name)) == as_text(value) for name, value in row.cells.items())
        else:
            *cells, _, _, _, error, setup = next(csv.reader([record], delimiter=self._delimiter))
            same = row and self._line(cells) == self._line([*map(row.cells.get, self._rows.columns)])
        if setup != self._setup:
            raise ValueError("the model, the prompt or the options differ")
        if not same:
            raise ValueError("the input differs")
        return bool(error)

    def _foreign(self, reason: str) -> InputError:
        return InputError(f"{self._path} exists and is not from this run ({reason}); pass --restart to replace it")
