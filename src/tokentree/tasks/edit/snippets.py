"""Finding the places of an abbreviated edit from its own lines."""

import difflib
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from ...errors import EditError, InputError
from .document import joined, lines_of
from .losses import is_elision
from .pieces import Piece, piece_of


def snippet_places(pieces: Sequence[Piece], snippet: str) -> dict[Piece, str]:
    """Each run of lines between elisions goes to the piece with most of its rarer lines, and its neighbours."""
    if len({piece.document for piece in pieces}) > 1:
        raise InputError("a snippet is an edit of one text, so it cannot go with several")
    if len(pieces) == 1:
        return {pieces[0]: joined(lines_of(snippet))}
    holders: dict[str, list[int]] = {}
    for at, piece in enumerate(pieces):
        for line in {line.strip() for line in piece.lines if any(map(str.isalnum, line))}:
            holders.setdefault(line, []).append(at)
    lines = lines_of(snippet)
    marker = [line for line in lines if is_elision(line)][:1]
    spans: list[tuple[int, int, list[str]]] = []
    waiting: list[str] = []
    for hunk in (list(group) for elided, group in groupby(lines, is_elision) if not elided):
        known = [line.strip() for line in hunk if line.strip() in holders]
        known = known or [one for line in hunk[:30] for one in difflib.get_close_matches(line.strip(), holders, 1)]
        votes = Counter[int]()
        for line in known:
            votes.update({at: len(pieces) // len(holders[line]) for at in holders[line]})
        waiting += [*hunk, *marker] if any(map(str.strip, hunk)) else []
        if votes:
            first = last = max(votes, key=lambda at: (votes[at], not spans or at >= spans[-1][1], -at))
            sure = {holders[line][0] for line in known if len(holders[line]) == 1}
            while first - 1 in sure or last + 1 in sure:
                first, last = first - (first - 1 in sure), last + (last + 1 in sure)
            spans += [(first, last, waiting), *((at, at, waiting) for at in sure if not first <= at <= last)]
            waiting = []
    if not spans:
        message = "no line of the snippet is in the text; add a line or two from around the change"
        raise EditError(message, joined(pieces[0].document.lines))
    spans[-1] = (*spans[-1][:2], spans[-1][2] + waiting)
    merged: list[tuple[int, int, list[str]]] = []
    for first, last, own in sorted(spans, key=lambda span: span[0]):
        if merged and first <= merged[-1][1]:
            first, end, before = merged.pop()
            last, own = max(last, end), before + own
        merged.append((first, last, own))
    document = pieces[0].document
    return {piece_of(document, pieces[a].start, pieces[b].end): joined(marker + own) for a, b, own in merged}
