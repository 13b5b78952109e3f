"""The numbered lines of a text file, whatever its encoding."""

import io
from collections.abc import Iterator
from itertools import islice

from .. import InputError
from . import display
from .encodings import foreign_script, marked_encoding

MAX_ROW = 1 << 20
"""Characters."""
_BINARY = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"%PDF"
_SAMPLE_LINES = 200

Line = tuple[int, str]


def read_lines(file: io.BufferedReader, name: str, encoding: str | None) -> Iterator[Line]:
    """A line that is longer than `MAX_ROW` is cut just past it."""
    start = file.peek(4096)[:4096]
    known = marked_encoding(start) or encoding
    if start.startswith(_BINARY) or (not known and start.count(0) > 2 + len(start) // 100):
        raise InputError(f"{name} is not a text file; save it as CSV")
    try:
        text = io.TextIOWrapper(file, known or "utf-8", "replace" if known else "surrogateescape", newline="")
    except LookupError:
        raise InputError(f"unknown encoding {known!r}") from None
    lines = _split(text)
    for line in lines:
        if _is_unicode(line[1]):
            yield line
            continue
        # Decided here and not at the start, since such a byte may first come after a million rows.
        sample = [line, *islice(lines, _SAMPLE_LINES)]
        _check_western(sample, name)
        yield from map(_as_western, sample)
        yield from map(_as_western, lines)


def _split(text: io.TextIOWrapper) -> Iterator[Line]:
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
            rest = line
            while len(rest) > MAX_ROW and not rest.endswith(("\n", "\r")):
                rest = text.readline(MAX_ROW + 1)
            yield number, line.removeprefix("\ufeff")
    finally:
        if not text.closed:
            text.detach()  # Otherwise it would close the caller's file.


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _as_western(line: Line) -> Line:
    if _is_unicode(line[1]):
        return line
    return line[0], line[1].encode(errors="surrogateescape").decode("cp1252", errors="replace")


def _check_western(sample: list[Line], name: str) -> None:
    doubtful = [text.encode(errors="surrogateescape") for _, text in sample if not _is_unicode(text)]
    where = f"{name} is not UTF-8 at line {sample[0][0]:,}"
    if foreign := foreign_script(doubtful):
        looks, guess = foreign
        raise InputError(f"{where}, {looks}; pass --encoding {guess}, or the right one")
    display.note(f"{where}, so it is read as Windows-1252. If that is wrong, pass --encoding.")
