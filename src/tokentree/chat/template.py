"""Prompts with blanks for users' text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

_FIELD = re.compile(r"(\{\{|\}\}|\{[^{}\"\n]*\})")


class Filled(str):
    """A string prompt made from a template. Its own text may spell special tokens, and the values never do."""

    texts: Sequence[str]
    values: Sequence[str]
    lead: Sequence[int]
    """Tokens that go first, such as those of other files before an infill prompt."""

    def __new__(cls, texts: Sequence[str], values: Sequence[str], lead: Sequence[int] = ()) -> Self:
        filled = super().__new__(cls, interleave(texts, values))
        filled.texts, filled.values, filled.lead = texts, values, lead
        return filled

    def __getnewargs__(self) -> Any:
        """For `copy` and `pickle`."""
        return self.texts, self.values


def interleave(texts: Sequence[str], values: Sequence[str]) -> str:
    return "".join(text + value for text, value in zip(texts, [*values, ""], strict=True))


class Template:
    """A prompt such as "Review: {text}". Its own text may spell special tokens, and the values never do.

    `{{` and `}}` stand for braces.
    """

    def __init__(self, source: str) -> None:
        self.fields: list[str] = []
        """The name of each blank, in order."""
        self._texts = [""]
        for at, part in enumerate(_FIELD.split(source)):
            if at % 2 == 0:
                self._texts[-1] += part
            elif part in ("{{", "}}"):
                self._texts[-1] += part[0]
            else:
                self.fields.append(part[1:-1].strip())
                self._texts.append("")

    def fill(self, values: Mapping[str, str] | None = None, /, **named: str) -> Filled:
        """The prompt with these values. A field that has none is left empty."""
        given = {**(values or {}), **named}
        return Filled(self._texts, [str(given.get(field, "")) for field in self.fields])
