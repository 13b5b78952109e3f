"""Asking the model where a change goes: among the pieces that it sees, or from an outline of the rest."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import chain, groupby

from ..language_model import Messages, turn
from .calls import ModelCalls
from .imports import imports_of
from .pieces import Piece, end_of

_MOST_OPTIONS, _LINE_TOKENS = 50, 40
_HIDDEN, _NO_OTHER = "A part that is not shown", "No other part"


class PlacePicker:
    def __init__(self, calls: ModelCalls, pieces: Sequence[Piece]) -> None:
        self._calls, self._pieces = calls, pieces
        self._has_files = len({piece.document for piece in pieces}) > 1

    def places(self, history: Messages, question: str, seen: Sequence[Piece]) -> list[Piece]:
        """The pieces to write, one at least."""
        if len(self._pieces) == 1:
            return list(self._pieces)
        chosen: list[Piece] = []
        while True:
            known = {*seen, *chosen}
            hidden = [piece for piece in self._pieces if piece not in known]
            options: dict[str, list[Piece]] = {self._label([one]): [one] for one in seen if one not in chosen}
            options |= {_HIDDEN: hidden} if hidden else {}
            if not options:
                return chosen
            asked = "Which part must change?"
            if chosen:
                options[_NO_OTHER] = []
                labels = "; ".join(self._label([one]) for one in chosen[-20:])
                asked = f"These parts change: {labels}. Which other part must change?"
            doubt = None if chosen else partial(self._by_line, history, question, seen)
            group = self._calls.pick(history, question + asked, options, doubt)
            if not group:
                return chosen
            chosen.append(self._from_outline(history, question, group))

    def _by_line(self, history: Messages, question: str, seen: Sequence[Piece]) -> list[Piece] | None:
        """A small model that hesitates between names can often still point at the line."""
        request = f"{question}Copy the one line that must change, as it is now."
        said = self._calls.note([*history, *turn(request, None if self._calls.hosted else "```\n")], _LINE_TOKENS)
        lines = get_close_matches(
            said.strip("` \t\n"), {line.strip() for one in seen for line in one.lines}, 1, 0.8
        )
        holders = [one for one in seen if set(lines) & set(map(str.strip, one.lines))]
        return holders if len(holders) == 1 else None

    def _from_outline(self, history: Messages, question: str, pieces: list[Piece]) -> Piece:
        depth = 1
        while len(pieces) > 1:
            groups = _by_owner(pieces, depth)
            groups = groups if len(groups) > 1 and len(pieces) > _MOST_OPTIONS else [[piece] for piece in pieces]
            size = -(-len(groups) // _MOST_OPTIONS)
            groups = [list(chain(*groups[at : at + size])) for at in range(0, len(groups), size)]
            options = {self._label(one): one for one in groups}
            pieces = self._calls.pick(history, f"{question}Which part must change?", options)
            depth += 1
        return pieces[0]

    def _label(self, pieces: Sequence[Piece]) -> str:
        first, last = pieces[0], pieces[-1]
        names = [f"{one.document.name}: " * self._has_files + _title(one) for one in (first, last)]
        if not first.lines:
            return names[0]
        return f"{' to '.join(dict.fromkeys(names))} (lines {first.start + 1}-{last.end})"


def new_places(seen: Sequence[Piece], *, imports: bool) -> list[Piece]:
    """Where a new definition, or import, could go: in each file and class of which something is seen."""
    code = [one for one in seen if one.document.language.grammar]
    owners = {
        (one.document, part) for one in code for part in (*one.owner.ancestors(), one.owner, one.document.root)
    }
    ends = [end_of(one, part) for one, part in owners if part.kind in ("file", "class")]
    tops = [imports_of(one) for one, part in owners if imports and part.kind == "file"]
    ends += [replace(one, start=one.end) for one in tops]
    return sorted(
        ends, key=lambda piece: (piece.document.name, piece.start, -len(piece.owner.path), piece.owner.kind)
    )


def _by_owner(pieces: Sequence[Piece], depth: int) -> list[list[Piece]]:
    return [list(own) for _, own in groupby(pieces, lambda one: (one.document, one.owner.path[:depth]))]


def _title(piece: Piece) -> str:
    name = ".".join(piece.owner.path)
    if not piece.lines:
        titles = {"class": f"A new method of {name}", "imports": "A new import"}
        return titles.get(piece.owner.kind, "A new function or class")
    return name if piece.label == name else f"{name} `{piece.lines[0].strip()[:50]}`".strip()
