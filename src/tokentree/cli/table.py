"""Runs a command over a file of rows: reading, resuming, writing and scoring."""

import hashlib
import json
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import Annotated, Any, BinaryIO, cast

from typer import Exit, Option

from .. import ConstraintError, IncompleteError, InputError, Template
from . import display
from .files import STDIN, name_of
from .flags import ModelFlags
from .gold import Comparison, Scoreboard
from .rows import InputRow, InputRows, as_text, column_key
from .sheet import Result, ResultColumns, Sheet, open_output, writes_json

MAX_COLUMNS = 16_384
_GOLD_CHECKED = 50  # Rows whose gold answers are looked at before the model loads.
_ANSWER_COLUMNS = "label", "choice", "value", "answer", "gold"


@dataclass
class TableFlags:
    source: Annotated[
        Path | None, Option("--input", "-i", help="CSV, TSV, JSON Lines or plain lines; - is standard input.")
    ] = None
    output: Annotated[Path | None, Option(help="A .csv, .tsv or .jsonl file. An unfinished one is resumed.")] = None
    restart: Annotated[bool, Option("--restart", help="Replace the output instead of resuming it.")] = False
    encoding: Annotated[str | None, Option(help="If not UTF-8: cp1252, utf-16 and so on.")] = None
    columns: Annotated[str | None, Option(metavar="NAME,NAME", help="For a table with no header.")] = None
    gold: Annotated[str | None, Option(metavar="COLUMN", help="The right answers. Prints the accuracy.")] = None
    examples: Annotated[Path | None, Option(help="Rows with their answers, to show the model.")] = None

    def check(self, *inputs: Path | None) -> None:
        """`inputs` are the other files that the command reads."""
        for flag in "output", "gold":
            if getattr(self, flag) and not self.source:
                raise InputError(f"--{flag} goes with --input; for one text, the result is on standard output")
        if self.output and self.output.exists():
            for path in self.source, self.examples, *inputs:
                if path and path != STDIN and path.exists() and self.output.samefile(path):
                    raise InputError(f"--output is the input file {path}; name another")


class Job(ABC):
    """A command's run over rows. A subclass says what is done with each."""

    verb: str
    """In the past tense."""
    usual_column = "text"
    labels: Sequence[str] = ()
    """Every answer that can be given, if they can be listed."""
    layout: ResultColumns

    def __init__(self, template: str | None, table: TableFlags, loading: ModelFlags) -> None:
        self.table, self.loading = table, loading
        self.source = template if template and table.source else "{}"
        self.template = Template(self.source)
        if not self.template.fields:
            raise InputError("with --input the argument is a template; put a column's name in it, as in {text}")
        self._board = Scoreboard()
        self._done = self._failed = 0

    @abstractmethod
    def answer(self, rows: Iterable[InputRow]) -> Iterator[Result | Exception]:
        """Loads the model. One result for each row, in order. That of a row with a problem is not looked at."""

    @abstractmethod
    def compare(self, result: Result, gold: Any) -> dict[str, Comparison]:
        """For each thing that `gold` has an answer for: that answer and the result's."""

    def label(self, answer: Any) -> str:
        """The one of `labels` that a cell means, or else its text."""
        return as_text(answer).strip()

    def digest(self, *settings: Any) -> str:
        """Identifies a run by all that can change its answers. The start gives the version of this recipe."""
        model = {name: asdict(self.loading)[name] for name in ("model", "url", "revision", "dtype", "tokenizer")}
        setup = json.dumps([model, self.source, *settings], sort_keys=True)
        return "v2-" + hashlib.sha256(setup.encode()).hexdigest()[:8]

    def examples(self, *, most: int = 100_000, column: str = "") -> list[tuple[InputRow, Any]]:
        """Each row of `--examples`, and its answer. If that must be in `column`, rows without one are left out."""
        if not (path := self.table.examples):
            return []
        fields = self.template.fields
        with path.open("rb") as file:
            columns = self._read(file, path, [field for field in fields if field]).columns
        unused = [name for name in columns if column_key(name) not in {*map(column_key, fields), self.usual_column}]
        by_key = {column_key(name): name for name in unused}
        wanted = [column_key(column)] if column else [column_key(self.table.gold or ""), *_ANSWER_COLUMNS]
        names = [by_key[key] for key in wanted if key in by_key]
        if not names and column:
            return []
        if not names and len(names := unused) != 1:
            raise InputError(f"{path} needs a column of answers: call it label, or as --gold does")
        with path.open("rb") as file:
            rows = list(islice(self._read(file, path, fields, gold=names[0], usual=self.usual_column), most + 1))
        if len(rows) > most:
            raise InputError(f"{path} has more than {most:,} examples; give a sample")
        for row in rows:
            if row.problem or not (column or row.has(names[0])):
                raise InputError(f"{path}, line {row.line}: {row.problem or 'it has no answer'}")
        return [(row, row.get(names[0])) for row in rows if row.has(names[0])]

    def run(self, source: Path, *, as_json: bool, quiet: bool) -> None:
        output = self.table.output
        with ExitStack() as stack:
            rows, columns = self._open(stack, source)
            self._check_gold(rows, columns)
            as_json = writes_json(output, by_default=as_json or rows.format == "json")
            sheet = Sheet(open_output(stack, output), rows, None if as_json else columns, self.layout)
            for row, result in () if self.table.restart else sheet.resume():
                self.count(row, result)
            if self._done:
                display.note(f"Keeping the {self._done:,} rows that {output} already has (--restart redoes them).")
            ahead, behind = tee(rows)
            outcomes = self.answer(ahead)
            bar = stack.enter_context(display.progress_bar(shown=bool(output) or not sys.stdout.isatty()))
            task = bar.add_task("Working", total=_count_lines(source))
            results = ((row, _result(row, outcome)) for outcome, row in zip(outcomes, behind, strict=True))
            first = list(islice(results, 1))  # A server that cannot be reached must not cost the old output.
            sheet.start()
            for row, result in chain(first, results):
                sheet.write(row, result)
                self.count(row, result)
                bar.update(task, completed=row.line, description=f"{self._done:,} rows")
        if sheet.guarded:
            display.note(
                f"{sheet.guarded:,} cells got an apostrophe in front, so that no spreadsheet runs them as "
                "formulas. JSON Lines (--json, or an --output named .jsonl) keeps every cell exact."
            )
        self.report(quiet=quiet)
        if self._failed:
            raise Exit(1)

    def count(self, row: InputRow, result: Result) -> None:
        """Called with each result, also those of an earlier run."""
        self._done += 1
        self._failed += bool(result.get("error"))
        if self.table.gold and row.has(self.table.gold):
            try:
                self._board.add(self.compare(result, row.get(self.table.gold)))
            except InputError as error:
                display.note(f"line {row.line} is not scored: {error}")

    def report(self, *, quiet: bool) -> None:
        if self._failed:
            display.note(f"{self._done - self._failed:,} rows {self.verb}, {self._failed:,} failed")
        elif not quiet:
            display.note(f"{self._done:,} rows {self.verb}")
        if self.table.gold:
            display.note(self._board.report())

    def _read(self, file: BinaryIO, path: Path, fields: Sequence[str], **hints: str) -> InputRows:
        columns = [name.strip() for name in self.table.columns.split(",")] if self.table.columns else []
        return InputRows(file, name_of(path), fields, self.table.encoding, columns=columns, **hints)

    def _open(self, stack: ExitStack, source: Path) -> tuple[InputRows, list[str]]:
        """The input's rows and columns. From JSON Lines to a table, finding every column takes a first reading."""
        file: BinaryIO = sys.stdin.buffer if source == STDIN else stack.enter_context(source.open("rb"))
        to_table = not writes_json(self.table.output, by_default=True)
        if to_table and (source == STDIN or not file.seekable()):
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            file = cast("BinaryIO", copy)
        hints = {"gold": self.table.gold or "", "usual": self.usual_column}
        rows = self._read(file, source, self.template.fields, **hints)
        if not to_table or rows.format != "json":
            return rows, rows.columns
        keys = dict.fromkeys(rows.columns)
        for row in rows:
            keys |= dict.fromkeys(row.cells)
            if len(keys) > MAX_COLUMNS:
                raise InputError(
                    f"{rows.name} has over {MAX_COLUMNS:,} different keys, too many columns; write .jsonl"
                )
        file.seek(0)
        return self._read(file, source, self.template.fields, **hints), list(keys)

    def _check_gold(self, rows: InputRows, columns: Sequence[str]) -> None:
        if not (gold := self.table.gold):
            return
        if column_key(gold) not in map(column_key, columns):
            raise InputError(f"{rows.name} has no column {gold!r} for --gold; there are: {', '.join(columns):.300}")
        found = [self.label(row.get(gold)) for row in rows.peek(_GOLD_CHECKED) if row.has(gold) and not row.problem]
        if found and self.labels and set(found).isdisjoint(self.labels):
            raise InputError(
                f"the --gold column holds {', '.join(dict.fromkeys(found)):.200}, "
                f"but the answers can be {', '.join(self.labels):.200}; give its labels as the options"
            )


def _result(row: InputRow, outcome: Result | Exception) -> Result:
    if not row.problem and not isinstance(outcome, Exception):
        return outcome
    if isinstance(outcome, Exception) and not isinstance(outcome, InputError | ConstraintError | IncompleteError):
        raise outcome  # Not the row's fault. Stopping lets a later run try it again.
    error = f"line {row.line}: {row.problem or outcome}"
    display.note(error)
    return {"error": error}


def _count_lines(path: Path) -> int | None:
    if not sys.stderr.isatty() or not path.is_file():
        return None
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) or None
