"""What the model sees of long texts: the pieces that an instruction names, quotes or resembles, and their users."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from ...deadline import interruptible
from .document import joined
from .imports import imports_of
from .pieces import Piece

_QUOTE = re.compile(r'`([^`\n]+)`|"([^"\n]+)"|[„“«「]([^“”»」\n]+)[“”»」]|(?<![A-Za-z])\'([^\n]+?)\'(?![A-Za-z])')
_NAMED, _RELATED = 12, 4  # What a piece scores for being named or quoted, and for lying in a named one.
_WORTH_SHOWING = 0.6  # The least share of the best piece's score.
_MOST_PIECES = 8
_MOST_IMPORTS = 12
_STEM = 5
_WIDTH = 300


def quotes(text: str) -> list[str]:
    return list(dict.fromkeys("".join(found) for found in _QUOTE.findall(text)))


def words(text: str) -> list[str]:
    """What could be an identifier. In a script without spaces, a run of Latin letters is one too."""
    return list(dict.fromkeys(re.findall(r"[A-Za-z_$][\w$]*", text, re.ASCII) + re.findall(r"\w+", text)))


def whole_word(word: str) -> str:
    return rf"(?<![\w$]){re.escape(word)}(?![\w$])"


def has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(whole_word(word), text))


def ranked(pieces: Sequence[Piece], query: str) -> dict[Piece, float]:
    """Each piece's score, best first. Shared words count by their rarity, and less in a long piece, as in BM25."""
    said, wanted, quoted = set(words(query)), _stems(query), quotes(query)
    texts = {piece: piece.text for piece in pieces}
    shared = {piece: wanted & _stems(f"{piece.owner.name} {text}") for piece, text in interruptible(texts.items())}
    spread = Counter(stem for stems in shared.values() for stem in stems)
    mean = sum(map(len, texts.values())) / max(len(texts), 1)
    named = {part.name for one in {piece.document for piece in pieces} for part in one.named if part.name in said}
    qualifiers = set(re.findall(r"([\w$]+)(?:\.|::)[\w$]", query))  # As `Shop` in `Shop.total`.
    scores, users = {}, []
    for piece, text in texts.items():
        rarity = sum(math.log(1 + len(texts) / spread[stem]) for stem in shared[piece])
        *outer, own = piece.owner.path or [""]
        is_named = own in said - qualifiers or (piece.owner.kind == "section" and own and own in query)
        is_line = any(word.isdecimal() and len(word) < 9 and piece.start < int(word) <= piece.end for word in said)
        users += [piece] * any(has_word(text, name) for name in named - qualifiers - {own, *outer})
        related = is_line + bool(said.intersection(outer))
        scores[piece] = rarity / (0.75 + 0.25 * len(text) / mean) + _NAMED * bool(is_named) + _RELATED * related
    for quote in quoted:
        holders = [piece for piece, text in texts.items() if quote in text]
        scores |= {piece: scores[piece] + _NAMED / math.sqrt(len(holders)) for piece in holders}
    least = _WORTH_SHOWING * max(scores.values(), default=0)
    scores |= {piece: max(scores[piece], least) for piece in users}
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def best(scores: dict[Piece, float], budget: int) -> list[Piece]:
    """The best pieces that fit in `budget` characters together."""
    chosen: list[Piece] = []
    least = _WORTH_SHOWING * max(scores.values(), default=0)
    for piece, score in scores.items():
        if score < least or len(chosen) == _MOST_PIECES:
            break
        if (size := sum(min(len(line), _WIDTH) + 1 for line in piece.lines)) <= budget or not chosen:
            chosen.append(piece)
            budget -= size
    return sorted(chosen, key=lambda piece: (piece.document.name, piece.start))


def shown(pieces: Sequence[Piece]) -> str:
    """The pieces in a block for each file, below its imports and the heads around them. Dots stand for the rest."""
    blocks = []
    for document, group in groupby(pieces, lambda piece: piece.document):
        imports = imports_of(document)
        rows = {*range(imports.start, min(imports.end, imports.start + _MOST_IMPORTS))}
        rows.update(row for piece in group for row in (*piece.heads, *range(piece.start, piece.end)))
        lines, at = list[str](), 0
        for row in [*sorted(rows), len(document.lines)]:
            lines += ["..."] if any(map(str.strip, document.lines[at:row])) else document.lines[at:row][:1]
            lines += [line[:_WIDTH] + "..." * (len(line) > _WIDTH) for line in document.lines[row : row + 1]]
            at = row + 1
        blocks.append(f"{document.name}\n{fenced(joined(lines), document.language.name)}".lstrip())
    return "\n\n".join(blocks)


def fence_for(text: str, shortest: int = 3) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall(r"`+", text)), default=0))


def fenced(text: str, language: str = "") -> str:
    return f"{fence_for(text)}{language}\n{text}{fence_for(text)}"


def _stems(text: str) -> set[str]:
    """The starts of the words within identifiers. In Chinese and Japanese, each character."""
    found = re.findall(r"[\u3040-\u9fff]|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z\u3040-\u9fff]+|\d+", text)
    return {word.lower()[:_STEM] for word in found}
