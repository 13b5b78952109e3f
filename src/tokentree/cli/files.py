"""Text files as people save them."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .. import InputError
from .encodings import foreign_script, marked_encoding
from .undo import remembering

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


def check_writable(path: Path) -> None:
    if not path.is_file() or not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
        raise InputError(f"{path} was not written: it is read-only, or not a regular file")


def replace_file(path: Path, old: bytes, new: bytes) -> None:
    """Swap `new` in for `old`, with the same mode, owner and links, and keep `old` for `--undo`."""
    check_writable(path)
    target = path.resolve()  # Write through a symbolic link, and keep the link.
    try:
        with _stand_in(target, new) as stand_in, remembering(path, old, new):
            if target.read_bytes() != old:
                raise InputError(f"{path} changed while the model worked, so it was not written; run again")
            if stand_in:
                os.replace(stand_in, target)
            else:
                _overwrite(target, old, new)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _stand_in(target: Path, data: bytes) -> Iterator[str | None]:
    """A new file to rename over `target`, unless that is not allowed or would cost it its owner or other names."""
    if not os.access(target.parent, os.W_OK):
        yield None
        return
    status = target.stat()
    handle, name = tempfile.mkstemp(dir=target.parent, prefix=".tokentree-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(handle)
        if sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(name, status.st_uid, status.st_gid)
        shutil.copymode(target, name)
        made = os.stat(name)
        alike = (made.st_uid, made.st_gid, made.st_dev) == (status.st_uid, status.st_gid, status.st_dev)
        yield name if alike and status.st_nlink == 1 else None
    finally:
        Path(name).unlink(missing_ok=True)


def _overwrite(target: Path, old: bytes, new: bytes) -> None:
    def write(data: bytes) -> None:
        with target.open("r+b") as file:
            file.write(data)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

    try:
        write(new)
    except BaseException:
        write(old)
        raise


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
