"""How the model is asked to rewrite a text or a part of it."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from .docstrings import foldable, folded
from .document import Document, joined, lines_of
from .languages import MARKDOWN, PLAIN
from .parts import Part, margin_of
from .places import Place

SYSTEM = "You edit files. Apply the instruction and change nothing else."
_EDITOR = "You edit files. Apply the instruction, change nothing else, and reply with the whole updated file."
_MERGER = (
    "You merge an abbreviated edit into a file. The file is in <code> tags and the edit is in <edit> tags. "
    "In the edit, a comment such as `// ... existing code ...` stands for lines that stay as they are. "
    "Reply with the whole merged file in <code> tags, and nothing else."
)
_REFERENCE_LINES = 15  # Of a longer definition that the instruction speaks of, only the first line is shown.
_WIDTH = 160


@dataclass(frozen=True)
class Question:
    system: str
    request: str
    opening: str
    """The line before the answer."""
    closing: str
    body: str
    """The old text as it is shown."""
    stop: str | None
    margin: str = ""
    """The indentation that was taken off `body`."""


def whole_question(body: str, instruction: str, reminder: str = "") -> Question:
    # Longer than any fence in the text, and than the usual one, which the edit might add.
    fence = _fence(body + instruction, 4)
    return Question(_EDITOR, f"{fence}\n{body}{fence}\n\n{instruction}{reminder}", fence, fence, body, fence)


def merge_question(body: str, snippet: str, instruction: str, reminder: str = "") -> Question:
    """The prompt that fast-apply models are trained on."""
    request = (
        f"<code>\n{body}</code>\n\n<edit>\n{joined(lines_of(snippet))}</edit>\n\n{instruction}{reminder}".rstrip()
    )
    # A tag cannot be made longer, so where the text has this one the answer runs to its own end.
    stop = None if "</code>" in body + snippet + instruction else "</code>"
    return Question(_MERGER, request, "<code>", "</code>", body, stop)


def question(document: Document, place: Place, fault: str = "") -> Question:
    """`fault` says what was wrong with the last answer."""
    part, instruction = place.part, place.instruction.text
    reminder = (
        f"\n\nYour last answer {fault}. Write out every line, and change only what is asked." if fault else ""
    )
    if place.snippet is not None:
        return merge_question(document.source(part), place.snippet, instruction, reminder)
    if part.kind == "file":
        return whole_question(document.source(part), instruction, reminder)
    lines = document.lines[part.start : part.end]
    if docstring := foldable(document, place):
        lines = folded(document, part, docstring)
    if place.inserts and len(lines) > _REFERENCE_LINES:
        lines = document.lines[part.start : part.head + 1]
    margin = margin_of(lines)
    body = joined(line.removeprefix(margin) for line in lines)
    prose = document.language in (MARKDOWN, PLAIN)
    fence = _fence(body + instruction, 4 if prose else 3)
    opening = fence + document.language.name
    noun = "text" if prose else "code"
    task = f"Reply with the updated {noun}.{reminder}"
    if place.inserts:
        task = f"Reply with only the new {noun}, which goes {place.action.split()[1]} this."
        task += f" Your last answer {fault}." if fault else ""
    context = _references(document, place) + _whereabouts(document, part)
    request = f"{context}\n{opening}\n{body}{fence}\n\n{instruction}\n{task}"
    return Question(SYSTEM, request, opening, fence, body, f"\n{fence}", margin)


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall(r"`+", text)), default=0))


def _whereabouts(document: Document, part: Part) -> str:
    name = PurePath(document.filename).name if document.filename else "a file"
    around = [one for one in part.ancestors() if one.is_definition and one.head < part.start]
    heads = [f"`{document.lines[one.head].strip()[:_WIDTH]}`" for one in around[-2:]]
    return f"Part of {name}, under {' and '.join(heads)}" if heads else f"Part of {name}:"


def _references(document: Document, place: Place) -> str:
    shown = [
        document.source(part) if part.size <= _REFERENCE_LINES else f"{document.lines[part.head]}\n"
        for part in place.references[:3]
    ]
    text = "".join(one[: _REFERENCE_LINES * _WIDTH // 2] for one in shown)
    return f"For reference, the file also has:\n{text}\n" if text else ""
