"""Text files as people save them."""

import sys
from dataclasses import dataclass
from pathlib import Path

from .. import InputError
from .encodings import foreign_script, marked_encoding

MAX_FILE = 64 << 20


@dataclass(frozen=True)
class TextFile:
    path: Path
    data: bytes
    encoding: str
    text: str
    """With its BOM and line endings, so that encoding it gives `data` again."""

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> "TextFile":
        return cls.decode(path, read_bytes(path), encoding)

    @classmethod
    def decode(cls, path: Path, data: bytes, encoding: str | None = None) -> "TextFile":
        known = marked_encoding(data[:4096]) or encoding
        for candidate in [known] if known else ["utf-8", "cp1252"]:
            if candidate == "cp1252" and not known and b"\0" not in data:
                _check_western(path, data)
            try:
                text = data.decode(candidate)
            except LookupError:
                raise InputError(f"unknown encoding {candidate!r}") from None
            except UnicodeError:
                continue
            if "\0" not in text and text.encode(candidate) == data:
                return cls(path, data, candidate, text)
        raise InputError(f"{path} is not text in {known or 'UTF-8, UTF-16 or Windows-1252'}; save it as UTF-8")

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path} was not written: its encoding, {self.encoding}, has no {text[error.start]!r}"
            ) from None


def _check_western(path: Path, data: bytes) -> None:
    if foreign := foreign_script([line for line in data.splitlines() if not line.isascii()]):
        looks, guess = foreign
        raise InputError(
            f"{path} is not UTF-8, {looks}; save it as UTF-8, or for a file to edit pass --encoding {guess}"
        )


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE:
        raise InputError(f"{path} is larger than {MAX_FILE >> 20} MB, which is the most that is read")
    return data


def read_text(path: Path) -> str:
    return TextFile.read(path).text.removeprefix("\ufeff")


def read_prompt(argument: str | None) -> str:
    """The argument, or else standard input byte for byte."""
    if argument not in (None, "-"):
        return argument or ""
    if argument is None and sys.stdin.isatty():
        raise InputError("give a prompt as an argument, or on standard input")
    data = sys.stdin.buffer.read(MAX_FILE + 1)
    if len(data) > MAX_FILE:
        raise InputError(f"standard input is larger than {MAX_FILE >> 20} MB, which no context holds")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not UTF-8 at byte {error.start}; convert it first") from None
