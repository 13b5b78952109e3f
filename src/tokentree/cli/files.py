"""Reading and writing files. Text is UTF-8 unless the user names another encoding."""

import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from .. import InputError

MAX_FILE = 64 << 20
MAX_ROW = 1 << 20
"""Characters."""
STDIN = Path("-")
_UNDECODED = re.compile("[\udc80-\udcff]")

Line = tuple[int, str]


@dataclass(frozen=True)
class TextFile:
    path: Path
    data: bytes
    encoding: str
    text: str
    """With its BOM and line endings, so that encoding it gives `data` again."""

    @classmethod
    def read(cls, path: Path, encoding: str | None) -> "TextFile":
        data, encoding = read_bytes(path), encoding or "utf-8"
        text = _decode(data, name_of(path), encoding)
        if text.encode(encoding) != data:
            raise InputError(f"{encoding} would not write {path} back as it is; give --encoding a byte order")
        return cls(path, data, encoding, text)

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path} was not written: its encoding, {self.encoding}, has no {text[error.start]!r}"
            ) from None


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_bytes(path: Path) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            data = file.read(MAX_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE:
        raise InputError(f"{name_of(path)} is larger than {MAX_FILE >> 20} MB, which is the most that is read")
    return data


def read_text(path: Path) -> str:
    return _decode(read_bytes(path), name_of(path), None).removeprefix("\ufeff")


def read_options(path: Path | None) -> list[str]:
    """One from each line that is not blank."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()] if path else []


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None


def read_prompt(argument: str | None) -> str:
    """The argument, or else standard input byte for byte."""
    if argument is not None and argument != "-":
        return argument
    if argument is None and sys.stdin.isatty():
        raise InputError("give a prompt as an argument, or on standard input")
    return _decode(read_bytes(STDIN), name_of(STDIN), None)


def read_lines(file: BinaryIO, name: str, encoding: str | None) -> Iterator[Line]:
    """Numbered, in constant memory. A line that is longer than `MAX_ROW` is cut just past it."""
    number, encoding = 0, encoding or "utf-8"
    _decode(b"", name, encoding)
    text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
            if _UNDECODED.search(line) or (number == 1 and "\0" in line):
                raise _unreadable(name, number, encoding, "CSV")
            rest = line
            while len(rest) > MAX_ROW and not rest.endswith(("\n", "\r")):
                rest = text.readline(MAX_ROW + 1)
            yield number, line.removeprefix("\ufeff")
    except UnicodeError:
        raise _unreadable(name, number + 1, encoding, "CSV") from None
    finally:
        if not text.closed:
            text.detach()  # Otherwise it would close the caller's file.


@contextmanager
def scratch_file(parent: Path, data: bytes) -> Iterator[Path]:
    """A new file with `data`, for the block to rename. Otherwise it is deleted."""
    handle, name = tempfile.mkstemp(dir=parent, prefix=".tokentree-")
    os.close(handle)
    try:
        write_through(Path(name), data)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def write_through(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def _decode(data: bytes, name: str, encoding: str | None) -> str:
    """`encoding` is `None` for a file that `--encoding` does not apply to."""
    try:
        "".encode(encoding or "utf-8")
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        raise _unreadable(name, data.count(b"\n", 0, error.start) + 1, encoding) from None
    if "\0" in text:
        raise _unreadable(name, text.count("\n", 0, text.index("\0")) + 1, encoding)
    return text


def _unreadable(name: str, line: int, encoding: str | None, form: str = "text") -> InputError:
    other = ", or name its encoding, as in --encoding cp1252 or --encoding utf-16" if encoding else ""
    return InputError(
        f"{name} is not {encoding or 'utf-8'} text at line {line:,}; save it as {form} in UTF-8{other}"
    )
