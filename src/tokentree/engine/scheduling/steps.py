"""A task's steps do no I/O: they yield the paths that they need, receive their logits, and return a result."""

from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

from ...backends.protocol import Path
from ...backends.rows import Row
from ...drafting.protocol import DraftPass

T = TypeVar("T")
Steps = Generator[Sequence[Path] | DraftPass, Sequence[Row], T]


def fetch(paths: Iterable[Path]) -> Steps[dict[Path, Row]]:
    distinct = list(dict.fromkeys(paths))
    rows = yield distinct
    return dict(zip(distinct, rows, strict=True))
