"""`tokentree edit`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from .. import EditError, InputError
from . import display
from .files import STDIN, TextFile, read_text
from .flags import DecodingFlags, ModelFlags, ThinkFlags, with_groups
from .undo import recall
from .writing import check_writable, write_files

if TYPE_CHECKING:
    from .. import EditResult

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@with_groups
def edit(
    loading: ModelFlags,
    decoding: DecodingFlags,
    thinking: ThinkFlags,
    arguments: Annotated[
        list[str],
        Argument(metavar="FILE... [INSTRUCTION]", help="The files, or - for standard input, and what to change."),
    ],
    instruction: Annotated[
        str | None, Option("--instruction", "-i", help="What to change, when there are several files.")
    ] = None,
    lines: Annotated[str | None, Option(metavar="FIRST-LAST", help="Change only these lines.")] = None,
    inside: Annotated[
        str | None, Option("--in", metavar="NAME", help="Change only this definition or section.")
    ] = None,
    whole: Annotated[bool, Option("--whole", help="Rewrite the whole file, rather than parts of it.")] = False,
    write: Annotated[bool, Option("--write", "-w", help="Replace the files, besides printing the diff.")] = False,
    test: Annotated[
        str | None, Option(metavar="COMMAND", help="With --write, keep the change only if this command passes.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Skip the guards, and write with no copy to undo.")] = False,
    undo: Annotated[bool, Option("--undo", help="Take back the last change, in all its files.")] = False,
    snippet: Annotated[Path | None, Option(help="A file with an abbreviated edit to merge in.")] = None,
    filename: Annotated[str | None, Option(help="A name for standard input, which tells its language.")] = None,
    encoding: Annotated[str | None, Option(help="If not UTF-8: cp1252, utf-16 and so on.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no progress or statistics.")] = False,
) -> None:
    """Make one change to the files, and print the diff. Standard input is printed back, changed."""
    if undo:
        if instruction or snippet or lines or inside or whole or test:
            raise BadParameter("--undo takes only files")
        swaps = recall([Path(argument) for argument in arguments], force=force)
        write_files(swaps, force=force)  # A write like any other, so a second undo brings the edit back.
        for path in swaps:
            display.note(f"{path}: restored")
        return
    paths, instruction = _split(arguments, instruction, has_snippet=bool(snippet))
    if STDIN in paths and (write or len(paths) > 1):
        raise BadParameter("standard input goes to standard output, so it takes neither --write nor other files")
    if test is not None and not (write and test.strip()):
        raise BadParameter("--test takes a command to run on the written files, so it needs --write")
    if filename and paths != [STDIN]:
        raise BadParameter("--filename names standard input; give - as the file")
    options = decoding.options(**thinking.options())
    options |= {"scope": _scope(lines, inside, whole=whole), "check": not force}
    options["snippet"] = read_text(snippet) if snippet else None
    sources = [TextFile.read(path, encoding) for path in paths]
    for path in paths if write else ():
        check_writable(path)
    if paths == [STDIN]:
        _filter(loading, sources[0], instruction, filename or "", options, quiet=quiet)
        return

    def save(texts: dict[str, str]) -> str | None:
        if test and not quiet:
            display.note(f"Running {test}")
        changed = [source for source in sources if texts[str(source.path)] != source.text]
        swaps = {source.path: (source.data, source.encode(texts[str(source.path)])) for source in changed}
        return write_files(swaps, force=force, test=test)

    if test:
        options["verify"] = save
    results = _edit(loading, {str(one.path): one.text for one in sources}, instruction, options, quiet=quiet)
    for result in results.values():
        for line in re.findall(r"[^\n]*\n", result.diff):
            display.write(line, _COLOURS.get(line[0]) if sys.stdout.isatty() else None)
    if write and not test:
        save({name: result.text for name, result in results.items()})


def _split(arguments: list[str], instruction: str | None, *, has_snippet: bool) -> tuple[list[Path], str]:
    """The files and the instruction. A file's name is never taken for the instruction."""
    if instruction is None and len(arguments) > 1 and not (has_snippet and _is_path(arguments[-1])):
        *arguments, instruction = arguments
        if _is_path(instruction) or len(arguments) > 1:
            raise BadParameter("for several files, give the instruction as --instruction TEXT")
    if not (instruction or "").strip() and not has_snippet:
        raise InputError("say what to change: give an instruction or --snippet")
    paths = {Path(argument).resolve(): Path(argument) for argument in arguments}
    return list(paths.values()), instruction or ""


def _is_path(argument: str) -> bool:
    try:
        return bool(re.fullmatch(r"[\w./\\~*-]+\.[A-Za-z]\w{0,4}", argument, re.ASCII)) or Path(argument).exists()
    except (OSError, ValueError):  # An instruction can be longer than any name.
        return False


def _scope(lines: str | None, inside: str | None, *, whole: bool) -> str | tuple[int, int]:
    if (lines is not None) + (inside is not None) + whole > 1:
        raise BadParameter("give only one of --lines, --in and --whole")
    if inside is not None:
        return f"{inside}()" if inside in ("auto", "whole") else inside
    if lines is None:
        return "whole" if whole else "auto"
    found = re.fullmatch(r"([0-9]{1,12})(?:[-:,]([0-9]{1,12}))?", lines.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
        raise BadParameter(f"--lines takes a line or a range such as 40-90, counted from 1, not {lines!r}")
    return int(found[1]), int(found[2] or found[1])


def _edit(
    loading: ModelFlags, texts: dict[str, str], instruction: str, options: dict[str, Any], *, quiet: bool
) -> dict[str, "EditResult"]:
    from rich.markup import escape

    model = loading.load()
    title = f"{len(texts)} files" if len(texts) > 1 else next(iter(texts)) or "standard input"
    with display.progress_bar(shown=not quiet) as bar:
        task, last = bar.add_task(escape(title), total=1), ""

        def show(step: str, done: float) -> None:
            nonlocal last
            line = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", f"{title}: {step}")
            bar.update(task, description=escape(line), completed=done)
            if line != last and not quiet and not sys.stderr.isatty():
                display.note(line)
            last = line

        try:
            results = model.edit_files(texts, instruction, on_progress=show, **options)
        except EditError as error:
            can_force = options["check"] and "verify" not in options and error.text not in texts.values()
            raise EditError(f"{error}{'; --force accepts it' * can_force}", error.text) from None
    if not quiet:
        display.note(display.summary(next(iter(results.values())).stats))
    if not any(result.changes for result in results.values()):
        parts = ", ".join([part for result in results.values() for part in result.parts][:5])
        display.note(f"{title}: no change" + f"; the model changed nothing in {parts}" * bool(parts))
    return results


def _filter(
    loading: ModelFlags, source: TextFile, instruction: str, name: str, options: dict[str, Any], *, quiet: bool
) -> None:
    """If the edit fails, the input is printed as it was, so that an editor's buffer is not emptied."""
    data = source.data
    try:
        data = source.encode(_edit(loading, {name: source.text}, instruction, options, quiet=quiet)[name].text)
    finally:
        display.write_bytes(data, source.encoding)
