"""The numbered lines of a text file, whatever its encoding."""

import io
import re
from collections.abc import Iterator
from itertools import islice

from .. import InputError
from . import display
from .files import marked_encoding

MAX_ROW = 1 << 20
"""Characters."""
_BINARY = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"%PDF"
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 16
_USUAL = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8_r"]
_USUAL += ["cp866", "cp932", "euc_jp", "gb18030", "big5", "cp949"]
_NAMES = {"cp932": "Shift-JIS", "cp949": "EUC-KR", "cp874": "Windows-874"}
_DENSE = re.compile(rb"(?:[\x80-\xff][\x40-\x7e]?){3,}")  # Western words seldom have three accents this close.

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
    """Windows-1252 is read with a note. Other legacy encodings cannot be told apart for sure, so they are named."""
    from charset_normalizer import from_bytes

    doubtful = [text.encode(errors="surrogateescape") for _, text in sample if not _is_unicode(text)]
    data = b"".join(line for line in doubtful if len(line) < _SAMPLE_BYTES)[: 2 * _SAMPLE_BYTES] or doubtful[0]
    dense = b"".join(_DENSE.findall(data))
    where = f"{name} is not UTF-8 at line {sample[0][0]:,}"
    if 2 * sum(byte > 127 for byte in dense) > sum(byte > 127 for byte in data) and len(set(dense)) > 2:
        best = from_bytes(data, cp_isolation=_USUAL).best()
        guess = _NAMES.get(best.encoding, best.encoding.replace("cp125", "Windows-125")) if best else ""
        if best and best.encoding != "cp1252":
            raise InputError(f"{where}, and looks like {guess}; pass --encoding {best.encoding}, or the right one")
        if not best:
            raise InputError(f"{where}, nor Windows-1252; pass --encoding, such as cp1251 or shift_jis")
    display.note(f"{where}, so it is read as Windows-1252. If that is wrong, pass --encoding.")
