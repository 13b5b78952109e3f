"""Runs a command over a file of rows: reading, resuming, writing and scoring."""

import hashlib
import json
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, cast

import typer
from typer import Option

from .. import ConstraintError, IncompleteError, InputError
from . import display
from .flags import ModelFlags
from .gold import Comparison, Scoreboard
from .rows import InputRow, InputRows, as_text, column_key
from .sheet import ResultColumns, Sheet, writes_json

if TYPE_CHECKING:
    from .. import Model

MAX_COLUMNS = 16_384
_GOLD_CHECKED = 50  # Rows whose gold answers are looked at before the model loads.
_ANSWER_COLUMNS = "label", "choice", "value", "answer", "gold"

Result = dict[str, Any]
"""What a command adds to a row, by column or key."""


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

    def rows(
        self, file: BinaryIO, name: str, fields: Sequence[str], *, gold: str = "", usual: str = ""
    ) -> InputRows:
        columns = [name.strip() for name in self.columns.split(",")] if self.columns else []
        return InputRows(file, name, fields, self.encoding, gold=gold, usual=usual, columns=columns)

    def check(self, *inputs: Path | None) -> None:
        """`inputs` are the other files that the command reads."""
        for flag in "output", "gold":
            if getattr(self, flag) and not self.source:
                raise InputError(f"--{flag} goes with --input; for one text, the result is on standard output")
        if self.output and self.output.exists():
            for path in self.source, self.examples, *inputs:
                if path and str(path) != "-" and path.exists() and self.output.samefile(path):
                    raise InputError(f"--output is the input file {path}; name another")


class Job(ABC):
    """What a command does with each row."""

    verb: str
    """In the past tense."""
    fields: Sequence[str]
    """The names that its template uses."""
    usual_column = ""
    layout: ResultColumns

    @abstractmethod
    def run(self, model: "Model", rows: Iterable[InputRow]) -> Iterator[Result | Exception]:
        """One result for each row, in order. That of a row with a problem is not looked at."""

    @abstractmethod
    def compare(self, result: Result, gold: Any) -> dict[str, Comparison]:
        """For each thing that `gold` has an answer for: that answer and the result's."""

    def check_gold(self, answers: Sequence[Any]) -> None:  # noqa: B027
        """Raise if these first gold answers show that no result could be right."""

    def observe(self, result: Result) -> None:  # noqa: B027
        """Called with each good result, also those of an earlier run."""


def digest(loading: ModelFlags, *settings: Any) -> str:
    """Identifies a run by all that can change its answers. The start gives the version of this recipe."""
    model = {name: asdict(loading)[name] for name in ("model", "url", "revision", "dtype", "tokenizer")}
    return "v2-" + hashlib.sha256(json.dumps([model, *settings], sort_keys=True).encode()).hexdigest()[:8]


def read_examples(
    table: TableFlags, fields: Sequence[str], usual: str = "", *, most: int = 100_000, column: str = ""
) -> list[tuple[InputRow, Any]]:
    """Each row of `--examples`, and its answer. If that has to be in `column`, rows without one are left out."""
    if not (path := table.examples):
        return []
    with path.open("rb") as file:
        columns = table.rows(file, str(path), [field for field in fields if field]).columns
    unused = [name for name in columns if column_key(name) not in {*map(column_key, fields), usual}]
    by_key = {column_key(name): name for name in unused}
    wanted = [column_key(column)] if column else [column_key(table.gold or ""), *_ANSWER_COLUMNS]
    names = [by_key[key] for key in wanted if key in by_key]
    if not names and column:
        return []
    if not names and len(names := unused) != 1:
        raise InputError(f"{path} needs a column of answers: call it label, or as --gold does")
    with path.open("rb") as file:
        rows = list(islice(table.rows(file, str(path), fields, gold=names[0], usual=usual), most + 1))
    if len(rows) > most:
        raise InputError(f"{path} has more than {most:,} examples; give a sample")
    for row in rows:
        if row.problem or (row.get(names[0]) in (None, "") and not column):
            raise InputError(f"{path}, line {row.line}: {row.problem or 'it has no answer'}")
    return [(row, row.get(names[0])) for row in rows if row.get(names[0]) not in (None, "")]


def run_table(job: Job, table: TableFlags, loading: ModelFlags, *, as_json: bool, quiet: bool) -> int:
    """Returns the number of rows that failed."""
    assert table.source
    board = Scoreboard()
    done = failed = 0

    def count(row: InputRow, result: Result) -> None:
        nonlocal done, failed
        done += 1
        if result.get("error"):
            failed += 1
        else:
            job.observe(result)
        if table.gold and row.get(table.gold) not in (None, ""):
            try:
                board.add(job.compare(result, row.get(table.gold)))
            except InputError as error:
                display.note(f"line {row.line} is not scored: {error}")

    with ExitStack() as stack:
        rows, columns = _open_rows(stack, job, table, as_json=as_json)
        if table.gold:
            answers = (row.get(table.gold) for row in rows.peek(_GOLD_CHECKED) if not row.problem)
            job.check_gold([answer for answer in answers if answer not in (None, "")])
        sheet = stack.enter_context(Sheet(table.output, rows, columns, job.layout))
        for row, result in () if table.restart else sheet.resume():
            count(row, result)
        if done:
            display.note(f"Keeping the {done:,} rows that {table.output} already has (--restart redoes them).")
        ahead, behind = tee(rows)
        outcomes = job.run(loading.load(), ahead)
        bar = stack.enter_context(display.progress_bar(shown=bool(table.output) or not sys.stdout.isatty()))
        task = bar.add_task("Working", total=_count_lines(table.source))
        results = ((row, _result(row, outcome)) for outcome, row in zip(outcomes, behind, strict=True))
        first = list(islice(results, 1))  # A server that cannot be reached must not cost the old output.
        sheet.start()
        for row, result in chain(first, results):
            sheet.write(row, result)
            count(row, result)
            bar.update(task, completed=row.line, description=f"{done:,} rows")
    if sheet.guarded:
        display.note(
            f"{sheet.guarded:,} cells got an apostrophe in front, so that no spreadsheet runs them as formulas. "
            "JSON Lines (--json, or an --output named .jsonl) keeps every cell exact."
        )
    if failed:
        display.note(f"{done - failed:,} rows {job.verb}, {failed:,} failed")
    elif not quiet:
        display.note(f"{done:,} rows {job.verb}")
    if table.gold:
        display.note(board.report())
    return failed


def check_some_known(answers: Sequence[Any], is_known: Callable[[Any], bool], options: Sequence[str]) -> None:
    if answers and not any(map(is_known, answers)):
        found = ", ".join(dict.fromkeys(map(as_text, answers)))
        raise InputError(
            f"the --gold column holds {found:.200}, but the answers can be {', '.join(options):.200}; "
            "give its labels as the options"
        )


def tidy(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def exit_status(failed: int) -> None:
    if failed:
        raise typer.Exit(1)


def _result(row: InputRow, outcome: Result | Exception) -> Result:
    if not row.problem and not isinstance(outcome, Exception):
        return outcome
    if isinstance(outcome, Exception) and not isinstance(outcome, InputError | ConstraintError | IncompleteError):
        raise outcome  # Not the row's fault. Stopping lets a later run try it again.
    error = f"line {row.line}: {row.problem or outcome}"
    display.note(error)
    return {"error": error}


def _open_rows(
    stack: ExitStack, job: Job, table: TableFlags, *, as_json: bool
) -> tuple[InputRows, list[str] | None]:
    """The input's rows, and the columns to copy from them, or `None` if the output is JSON Lines."""
    assert table.source
    piped = str(table.source) == "-"
    name = "standard input" if piped else str(table.source)
    file: BinaryIO = sys.stdin.buffer if piped else stack.enter_context(table.source.open("rb"))
    needs_columns = not writes_json(table.output, by_default=True)
    if needs_columns and (piped or not file.seekable()):  # It may have to be read twice.
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        file = cast("BinaryIO", copy)

    def read() -> InputRows:
        return table.rows(file, name, job.fields, gold=table.gold or "", usual=job.usual_column)

    rows = read()
    columns = rows.columns
    if needs_columns and rows.format == "json":
        columns = _all_keys(rows, name)
        file.seek(0)
        rows = read()
    if table.gold and column_key(table.gold) not in map(column_key, columns):
        raise InputError(f"{name} has no column {table.gold!r} for --gold; there are: {', '.join(columns):.300}")
    return rows, None if writes_json(table.output, by_default=as_json or rows.format == "json") else columns


def _all_keys(rows: InputRows, name: str) -> list[str]:
    keys = dict.fromkeys(rows.columns)
    for row in rows:
        keys |= dict.fromkeys(row.cells)
        if len(keys) > MAX_COLUMNS:
            raise InputError(f"{name} has over {MAX_COLUMNS:,} different keys, too many columns; write .jsonl")
    return list(keys)


def _count_lines(path: Path) -> int | None:
    if not sys.stderr.isatty() or not path.is_file():
        return None
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) or None
