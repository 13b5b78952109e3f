"""`tokentree choose`."""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from io import BufferedReader
from itertools import tee
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

from ..errors import InputError
from ..results import Choice
from . import display
from .files import read_prompt, read_text
from .flags import ChatFlags, ModelFlags, with_groups
from .rows import Rows
from .sheet import Sheet

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}\"\n]*)\}")
_LOW_MASS = 0.05


@dataclass
class TableFlags:
    source: Annotated[
        Path | None, Option("--input", "-i", help="CSV, TSV, JSON Lines or plain lines; - is standard input.")
    ] = None
    output: Annotated[Path | None, Option(help="A .csv, .tsv or .jsonl file. An unfinished one is resumed.")] = None
    restart: Annotated[bool, Option("--restart", help="Replace the output instead of resuming it.")] = False
    encoding: Annotated[str | None, Option(help="If not UTF-8, UTF-16, UTF-32 or Windows-1252.")] = None


@with_groups
def choose(
    table: TableFlags,
    talk: ChatFlags,
    loading: ModelFlags,
    prompt: Annotated[str | None, Argument(help="With --input, a template such as 'Review: {text}'.")] = None,
    option: Annotated[list[str] | None, Option("--option", "-o", help="An option. Repeatable.")] = None,
    options_file: Annotated[Path | None, Option("--options", help="A file with one option on each line.")] = None,
    normalize: Annotated[bool, Option("--normalize", help="Compare by log-probability per token.")] = False,
    calibrate: Annotated[bool, Option("--calibrate", help="Divide by the odds for an empty input.")] = False,
    prune: Annotated[bool, Option("--prune", help="Skip the options that cannot win.")] = False,
    deterministic: Annotated[bool, Option("--deterministic", help="Repeat exactly, even when quantised.")] = False,
    means: Annotated[str | None, Option(help="With --url: logprobs, bias or schema.  [default: the best]")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no statistics.")] = False,
) -> None:
    """Pick the likeliest option, for one prompt or for each row of a file."""
    from ..options import ChoiceOptions, labels

    listed = read_text(options_file).splitlines() if options_file else []
    options = [*(option or []), *filter(None, map(str.strip, listed))]
    if not options:
        raise InputError("give the options, as in --option yes --option no")
    labels(options, "options")
    settings: dict[str, Any] = {
        "normalize": normalize,
        "calibrate": calibrate,
        "prune": prune,
        "deterministic": deterministic,
        "means": means,
    }
    ChoiceOptions.parse(settings)
    if table.source:
        _classify(
            table, table.source, talk, loading, prompt or "{}", options, settings, as_json=as_json, quiet=quiet
        )
        return
    if table.output:
        raise InputError("--output goes with --input; for one prompt, redirect standard output")
    question = talk.prompt(read_prompt(prompt))
    result = loading.load().choose(question, options, **settings)
    if as_json:
        display.write(json.dumps(asdict(result), ensure_ascii=False) + "\n")
    else:
        display.write(chart(result) if sys.stdout.isatty() and result.probabilities else f"{result.value}\n")
    if not quiet and result.mass is not None:
        doubt = "; the prompt may not lead to them" * (result.mass + result.unscored < _LOW_MASS)
        left = f", and at most {result.unscored:.1%} is unscored" * (result.unscored > 5e-4)
        display.note(f"The options took {result.mass:.1%} of the model's probability{left}{doubt}.")


def chart(result: Choice, most: int = 20) -> str:
    from rich.cells import cell_len, set_cell_size

    shown = list(result.probabilities.items())[:most]
    width = min(max(cell_len(option) for option, _ in shown), 36)
    lines = []
    for option, share in shown:
        full, part = divmod(round(share * 32 * 8), 8)
        lines.append(f"{set_cell_size(option, width)} {share:6.1%} {'█' * full}{' ▏▎▍▌▋▊▉'[part]}".rstrip())
    hidden = len(result.probabilities) - len(shown)
    return "\n".join(lines + [f"and {hidden:,} more"] * bool(hidden)) + "\n"


def _template(source: str) -> tuple[list[str], Callable[[Mapping[str, str]], str]]:
    """The template's fields, and a function that fills them in."""
    from ..text.prompts import Filled

    texts, fields, end = [""], [], 0
    for found in _FIELD.finditer(source):
        texts[-1] += source[end : found.start()] + (found[0][0] if found[1] is None else "")
        end = found.end()
        if found[1] is not None:
            fields.append(found[1].strip())
            texts.append("")
    texts[-1] += source[end:]
    if not fields:
        raise InputError("with --input the prompt is a template; put a column's name in it, as in {text}")
    return fields, lambda values: Filled(texts, [values.get(field, "") for field in fields])


def _classify(
    table: TableFlags,
    source: Path,
    talk: ChatFlags,
    loading: ModelFlags,
    template: str,
    options: list[str],
    settings: dict[str, Any],
    *,
    as_json: bool,
    quiet: bool,
) -> None:
    fields, fill = _template(template)
    piped = str(source) == "-"
    if table.output and not piped and table.output.exists() and source.exists() and table.output.samefile(source):
        raise InputError("--output is the input file; name another")
    setup = json.dumps(
        [loading.model, loading.url, template, options, asdict(talk), settings["normalize"], settings["calibrate"]]
    )
    if settings["calibrate"]:
        settings["calibrate"] = talk.prompt(fill({}))
    with nullcontext(cast("BufferedReader", sys.stdin.buffer)) if piped else source.open("rb") as file:
        reader = file if isinstance(file, BufferedReader) else BufferedReader(file)
        rows = Rows(reader, "standard input" if piped else str(source), fields, table.encoding)
        # The letter keeps a spreadsheet from reading the digest as a number.
        sheet = Sheet(table.output, rows, f"s{hashlib.sha256(setup.encode()).hexdigest()[:7]}", as_json=as_json)
        done, failed = (0, 0) if table.restart else sheet.resume()
        if done:
            display.note(f"Keeping the {done:,} rows that {table.output} already has (--restart redoes them).")
        ahead, behind = tee(rows.rows)
        prompts: Any = (None if row.problem else talk.prompt(fill(row.values)) for row in ahead)
        results = loading.load().choose_many(prompts, options, on_error="return", **settings)
        with sheet, display.progress_bar(shown=bool(table.output) or not sys.stdout.isatty()) as bar:
            task = bar.add_task("Choosing", total=_count_lines(source))
            for result, row in zip(results, behind, strict=True):
                if isinstance(result, Exception) and not isinstance(result, InputError):
                    raise result  # Not the row's fault. Stopping lets a later run try it again.
                outcome = row.problem or (str(result) if isinstance(result, Exception) else result)
                sheet.write(row, outcome)
                done, failed = done + 1, failed + isinstance(outcome, str)
                if isinstance(outcome, str):
                    display.note(f"line {row.line}: {outcome}")
                bar.update(task, completed=row.line, description=f"{done:,} rows")
    if not quiet or failed:
        display.note(f"{done - failed:,} rows classified" + f", {failed:,} failed" * bool(failed))
    if failed:
        raise typer.Exit(1)


def _count_lines(path: Path) -> int | None:
    if not sys.stderr.isatty() or not path.is_file():
        return None
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) or None
