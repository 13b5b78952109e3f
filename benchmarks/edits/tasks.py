"""Edits to real files, each with a check of its result. The files come from pinned releases."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tools.assets import release

_ANY = "…"
_MOST = 400  # The most characters that a wildcard stands for.


@dataclass(frozen=True)
class Task:
    filename: str
    text: str
    place: str
    instruction: str
    changes: list[dict[str, Any]]
    translations: dict[str, str] = field(default_factory=dict)

    def is_right(self, new: str) -> bool:
        """Whether it has the expected changes and no others. Spacing and the kind of quotation mark are free.

        So is the wording of a comment or docstring, which may have to follow the code, though not its presence.
        """
        return bool(self._expected.fullmatch(self._squeezed(new))) and self._keeps_indentation(new)

    @cached_property
    def _expected(self) -> re.Pattern[str]:
        text, spans = self._squeezed(self.text), []
        for change in self.changes:
            start = text.index(self._squeezed(change.get("after", "")))
            found = list(re.compile(self._pattern(change["old"])).finditer(text, start))
            assert found, f"{self.filename} has no {change['old']!r}"
            either = "|".join(map(self._pattern, change["new"]))
            spans += [(*one.span(), f"(?:{either})") for one in (found if change.get("all") else found[:1])]
        pieces, at = [], 0
        for start, end, pattern in sorted(spans):
            pieces += [re.escape(text[at:start]), pattern]
            at = end
        return re.compile("".join(pieces) + re.escape(text[at:]))

    def _squeezed(self, text: str) -> str:
        if self.filename.endswith(".py"):
            text = re.sub(r'(?s)""".*?(?:"""|\Z)', '"""', text)
        if not self.filename.endswith(".md"):
            mark = "#" if self.filename.endswith(".py") else "//"
            text = re.sub(rf"(?m)(?:^[ \t]*{mark}.*\n?)+", mark, text)
        return "".join(text.split()).replace("'", '"')

    def _pattern(self, text: str) -> str:
        return f".{{0,{_MOST}}}?".join(map(re.escape, self._squeezed(text).split(_ANY)))

    def _keeps_indentation(self, new: str) -> bool:
        """In Python it is part of the meaning."""
        if not self.filename.endswith(".py"):
            return True
        try:
            compile(new, self.filename, "exec")
        except SyntaxError:
            return False
        old = set(self.text.splitlines())
        known = {line.strip() for line in old if re.search(r"\w", line)}
        return all(line in old or line.strip() not in known for line in new.splitlines())


def tasks() -> list[Task]:
    found = []
    for file in tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["file"]:
        name, version = file["release"].split("==")
        source = release(name, version, source=name == "llama-cpp-python") / file["path"]
        found += [Task(source.name, source.read_text(encoding="utf-8"), **task) for task in file["task"]]
    return found
