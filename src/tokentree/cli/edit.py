"""`tokentree edit`."""

import difflib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from . import display
from .files import TextFile, read_text
from .flags import DecodingFlags, ModelFlags, with_groups

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@with_groups
def edit(
    loading: ModelFlags,
    decoding: DecodingFlags,
    file: Annotated[Path, Argument(help="The file to edit.")],
    instruction: Annotated[str, Argument(help="What to change.", show_default=False)] = "",
    write: Annotated[bool, Option("--write", "-w", help="Replace the file, besides printing the diff.")] = False,
    snippet: Annotated[Path | None, Option(help="A file with an abbreviated edit to merge in.")] = None,
    encoding: Annotated[str | None, Option(help="If not UTF-8, UTF-16, UTF-32 or Windows-1252.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no statistics.")] = False,
) -> None:
    """Rewrite a file and print the diff."""
    if not instruction.strip() and not snippet:
        raise InputError("say what to change: give an instruction or --snippet")
    source, options = TextFile.read(file, encoding), decoding.options()
    if source.encoding == "cp1252" and not encoding:
        display.note(f"{file} is not UTF-8; reading it as Windows-1252 (--encoding names another)")
    abbreviated = read_text(snippet) if snippet else None
    request, stream = loading.load()._start_edit(source.text, instruction, abbreviated, options)
    with display.progress_bar() as bar:
        reading, writing = bar.add_task("Reading"), bar.add_task("Writing", total=len(source.text))
        stream.on_prefill(lambda done, total: bar.update(reading, completed=done, total=total))
        for chunk in stream:
            bar.update(reading, completed=1, total=1)
            bar.advance(writing, len(chunk.text))
    result = request.finish(stream.result)
    print_diff(str(file), source.text, result.text)
    changed = result.text != source.text
    if not quiet:
        display.note(display.summary(result.stats) + ("" if changed else "; the model changed nothing"))
    if write and changed:
        if source.text.strip() and not result.text.strip("\ufeff \r\n"):
            raise InputError(f"the model returned an empty file, so {file} was not written")
        source.replace(result.text)


def print_diff(name: str, old: str, new: str) -> None:
    for line in _diff(name, old, new):
        display.write(line, _COLOURS.get(line[0]) if sys.stdout.isatty() else None)


def _diff(name: str, old: str, new: str) -> Iterator[str]:
    """In the form that `patch` takes, where only a line feed ends a line."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    for line in difflib.unified_diff(before, after, name, name):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
