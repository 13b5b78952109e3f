"""A caller's text as the document that the model sees, and back. A notebook is seen as a script of its cells."""

import json
import re
from typing import Any

from ...errors import InputError
from .document import BOM, Document, Replacement, lines_of
from .languages import LANGUAGES, PLAIN, by_name
from .results import Change, applied
from .syntax import guess


class Source:
    def __init__(self, name: str, text: str) -> None:
        self.text, lines = text, lines_of(text)
        self.document = Document(name, by_name(name) or guess(lines), lines, range(len(lines)))

    @staticmethod
    def open(name: str, text: str) -> "Source":
        is_notebook = name.lower().endswith(".ipynb") or (not name and re.match(r'\ufeff?\{\s*"cells":', text))
        try:
            return Notebook(name, text) if is_notebook else Source(name, text)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{name or 'the text'} is not a notebook of format 4 ({error!r:.80})") from None

    def saved(self, edited: Document) -> tuple[str, list[Change]]:
        return applied(self.text, edited)


class Notebook(Source):
    """Each cell follows a line such as `# %% code cell 3`. Cells that are not code are shown as comments."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(name, text)
        self._json, self._content = self.document, json.loads(text.removeprefix(BOM))
        cells = self._content["cells"]
        self._mark = "# %" + max(re.findall(r"(%%+) \w+ cell \d", text), default="%")
        self._shown = {str(number): self._commented(cell) for number, cell in enumerate(cells, 1)}
        lines = []
        for cell, (number, shown) in zip(cells, self._shown.items(), strict=True):
            lines += [f"{self._mark} {cell['cell_type']} cell {number}", *shown, ""]
        spoken = self._content["metadata"].get("language_info", {}).get("name", "python")
        language = next((one for one in LANGUAGES if one.name == spoken), PLAIN)
        self.document = Document(name, language, lines, range(len(lines)), is_notebook=True)

    def saved(self, edited: Document) -> tuple[str, list[Change]]:
        before, *found = re.split(rf"(?m)^{self._mark} (code|markdown|raw) cell (\d+)$", "\n".join(edited.lines))
        found[:0] = ["code", "", before] * bool(before.strip())
        unused = dict(zip(self._shown, self._content["cells"], strict=True))
        cells: list[dict[str, Any]] = []
        for kind, number, shown in zip(found[::3], found[1::3], found[2::3], strict=True):
            old = unused.pop(number, None)
            cell = old if old and old["cell_type"] == kind else self._new_cell(kind, len(cells))
            if (shown := shown.strip("\n")) != "\n".join(self._commented(cell)).strip("\n"):
                source = shown if kind == "code" else re.sub(r"(?m)^# ?", "", shown)
                is_list = isinstance(cell["source"], list)
                cell = cell | {"source": re.findall(r".*\n|.+", source) if is_list else source}
            cells.append(cell)
        if cells == self._content["cells"]:
            return self.text, []
        indent = re.search(r'[\r\n]([ \t]*)"', self.text)
        style: dict[str, Any] = {"indent": indent and indent[1], "ensure_ascii": self.text.isascii()}
        lines = lines_of(json.dumps(self._content | {"cells": cells}, **style))
        return applied(self.text, self._json.edited([Replacement(0, len(self._json.lines), lines)]))

    def _new_cell(self, kind: str, index: int) -> dict[str, Any]:
        cell: dict[str, Any] = {"cell_type": kind, "metadata": {}, "source": []}
        if kind == "code":
            cell |= {"execution_count": None, "outputs": []}
        if self._content["nbformat_minor"] >= 5:
            cell["id"] = f"cell-{len(self.text):x}-{index}"
        return dict(sorted(cell.items()))

    @staticmethod
    def _commented(cell: dict[str, Any]) -> list[str]:
        lines = lines_of("".join(cell["source"]))
        return lines if cell["cell_type"] == "code" else [f"# {line}" if line else "#" for line in lines]
